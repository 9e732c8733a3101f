# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_gm_gateway_global_optspecs
    string join \n dir= site= h/help V/version
end

function __fish_gm_gateway_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_gm_gateway_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_gm_gateway_using_subcommand
    set -l cmd (__fish_gm_gateway_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c gm-gateway -n "__fish_gm_gateway_needs_command" -l dir -d 'The control directory [default: $GRIDMILL_DIR, or else $XDG_STATE_HOME/gridmill, or else the host\'s shared site]' -r -f -a "(__fish_complete_directories)"
complete -c gm-gateway -n "__fish_gm_gateway_needs_command" -l site -d 'Act at this site, which is a name from `gridmill connect` or an address; several with commas [default: $GRIDMILL_SITE, unless --dir is given]' -r
complete -c gm-gateway -n "__fish_gm_gateway_needs_command" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c gm-gateway -n "__fish_gm_gateway_needs_command" -s V -l version -d 'Print version'
complete -c gm-gateway -n "__fish_gm_gateway_needs_command" -f -a "token" -d 'Make a token, and the site\'s certificate if it has none; print the one line that its holder needs. It starts the gateway of one\'s own site, unless that was stopped on purpose'
complete -c gm-gateway -n "__fish_gm_gateway_needs_command" -f -a "tokens" -d 'List the tokens, without their secrets'
complete -c gm-gateway -n "__fish_gm_gateway_needs_command" -f -a "revoke" -d 'Revoke tokens, from the next request on'
complete -c gm-gateway -n "__fish_gm_gateway_needs_command" -f -a "explain" -d 'Say whether someone would be let in, in which groups and as which account, by gridmill.toml as it is saved. It takes no lease, and exits with 1 for a refusal'
complete -c gm-gateway -n "__fish_gm_gateway_needs_command" -f -a "leases" -d 'List the pool accounts that are leased'
complete -c gm-gateway -n "__fish_gm_gateway_needs_command" -f -a "mapfile" -d 'Merge a grid-mapfile from files and URLs; made for cron, and silent on success. A source that fails is reported, and its last good copy is used'
complete -c gm-gateway -n "__fish_gm_gateway_needs_command" -f -a "relay" -d 'Gather many pilots into one connection to a site, as for nodes with no route out. It prints the address for `gm-worker --relay` and a queue\'s relay key, which stays the same while its token and port do. It keeps nothing, and needs no control directory'
complete -c gm-gateway -n "__fish_gm_gateway_needs_command" -f -a "serve" -d 'What the manager starts, with the listening socket as standard input'
complete -c gm-gateway -n "__fish_gm_gateway_needs_command" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand token" -l lifetime -d 'How long it is good for, such as 12h or 30d [default: until it is revoked]' -r
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand token" -l listen -d 'Listen on this address, such as 0.0.0.0:8443, if gridmill.toml names none yet' -r
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand token" -l dir -d 'The control directory [default: $GRIDMILL_DIR, or else $XDG_STATE_HOME/gridmill, or else the host\'s shared site]' -r -f -a "(__fish_complete_directories)"
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand token" -l site -d 'Act at this site, which is a name from `gridmill connect` or an address; several with commas [default: $GRIDMILL_SITE, unless --dir is given]' -r
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand token" -l cluster -d 'For a cluster that shares this site\'s pool or publishes to its registry'
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand token" -l pilot -d 'For a pilot'
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand token" -l address -d 'Print only the address, as --site, GRIDMILL_SITE and pool take it'
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand token" -l no-pin -d 'Leave the site\'s key out of the address, for clients that trust its certificate\'s authority'
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand token" -s h -l help -d 'Print help'
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand tokens" -l dir -d 'The control directory [default: $GRIDMILL_DIR, or else $XDG_STATE_HOME/gridmill, or else the host\'s shared site]' -r -f -a "(__fish_complete_directories)"
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand tokens" -l site -d 'Act at this site, which is a name from `gridmill connect` or an address; several with commas [default: $GRIDMILL_SITE, unless --dir is given]' -r
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand tokens" -l json -d 'One JSON object a line'
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand tokens" -s h -l help -d 'Print help'
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand revoke" -l dir -d 'The control directory [default: $GRIDMILL_DIR, or else $XDG_STATE_HOME/gridmill, or else the host\'s shared site]' -r -f -a "(__fish_complete_directories)"
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand revoke" -l site -d 'Act at this site, which is a name from `gridmill connect` or an address; several with commas [default: $GRIDMILL_SITE, unless --dir is given]' -r
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand revoke" -s h -l help -d 'Print help'
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand explain" -l fqan -d 'A VOMS attribute or a JWT\'s group that they show; may be repeated' -r
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand explain" -l proxy -d 'Check this proxy or certificate, and take all from it' -r -F
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand explain" -l token-file -d 'Check the JWT in this file, and take all from it' -r -F
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand explain" -l dir -d 'The control directory [default: $GRIDMILL_DIR, or else $XDG_STATE_HOME/gridmill, or else the host\'s shared site]' -r -f -a "(__fish_complete_directories)"
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand explain" -l site -d 'Act at this site, which is a name from `gridmill connect` or an address; several with commas [default: $GRIDMILL_SITE, unless --dir is given]' -r
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand explain" -s h -l help -d 'Print help'
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand leases" -l dir -d 'The control directory [default: $GRIDMILL_DIR, or else $XDG_STATE_HOME/gridmill, or else the host\'s shared site]' -r -f -a "(__fish_complete_directories)"
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand leases" -l site -d 'Act at this site, which is a name from `gridmill connect` or an address; several with commas [default: $GRIDMILL_SITE, unless --dir is given]' -r
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand leases" -l json -d 'One JSON object a line'
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand leases" -s h -l help -d 'Print help'
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand mapfile" -s o -l output -d 'The file to replace. The last good copy of each source is kept in FILE.sources' -r -F
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand mapfile" -l timeout -d 'For each URL' -r
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand mapfile" -l certificate -d 'A certificate to show to servers' -r -F
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand mapfile" -l key -d 'Its key' -r -F
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand mapfile" -l dir -d 'The control directory [default: $GRIDMILL_DIR, or else $XDG_STATE_HOME/gridmill, or else the host\'s shared site]' -r -f -a "(__fish_complete_directories)"
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand mapfile" -l site -d 'Act at this site, which is a name from `gridmill connect` or an address; several with commas [default: $GRIDMILL_SITE, unless --dir is given]' -r
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand mapfile" -s h -l help -d 'Print help'
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand relay" -l listen -d 'Where its pilots reach it, such as 0.0.0.0:8444' -r
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand relay" -l dir -d 'The control directory [default: $GRIDMILL_DIR, or else $XDG_STATE_HOME/gridmill, or else the host\'s shared site]' -r -f -a "(__fish_complete_directories)"
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand relay" -l site -d 'Act at this site, which is a name from `gridmill connect` or an address; several with commas [default: $GRIDMILL_SITE, unless --dir is given]' -r
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand relay" -s h -l help -d 'Print help'
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand serve" -l dir -d 'The control directory [default: $GRIDMILL_DIR, or else $XDG_STATE_HOME/gridmill, or else the host\'s shared site]' -r -f -a "(__fish_complete_directories)"
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand serve" -l site -d 'Act at this site, which is a name from `gridmill connect` or an address; several with commas [default: $GRIDMILL_SITE, unless --dir is given]' -r
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand serve" -l shared
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand serve" -s h -l help -d 'Print help'
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand help; and not __fish_seen_subcommand_from token tokens revoke explain leases mapfile relay serve help" -f -a "token" -d 'Make a token, and the site\'s certificate if it has none; print the one line that its holder needs. It starts the gateway of one\'s own site, unless that was stopped on purpose'
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand help; and not __fish_seen_subcommand_from token tokens revoke explain leases mapfile relay serve help" -f -a "tokens" -d 'List the tokens, without their secrets'
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand help; and not __fish_seen_subcommand_from token tokens revoke explain leases mapfile relay serve help" -f -a "revoke" -d 'Revoke tokens, from the next request on'
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand help; and not __fish_seen_subcommand_from token tokens revoke explain leases mapfile relay serve help" -f -a "explain" -d 'Say whether someone would be let in, in which groups and as which account, by gridmill.toml as it is saved. It takes no lease, and exits with 1 for a refusal'
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand help; and not __fish_seen_subcommand_from token tokens revoke explain leases mapfile relay serve help" -f -a "leases" -d 'List the pool accounts that are leased'
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand help; and not __fish_seen_subcommand_from token tokens revoke explain leases mapfile relay serve help" -f -a "mapfile" -d 'Merge a grid-mapfile from files and URLs; made for cron, and silent on success. A source that fails is reported, and its last good copy is used'
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand help; and not __fish_seen_subcommand_from token tokens revoke explain leases mapfile relay serve help" -f -a "relay" -d 'Gather many pilots into one connection to a site, as for nodes with no route out. It prints the address for `gm-worker --relay` and a queue\'s relay key, which stays the same while its token and port do. It keeps nothing, and needs no control directory'
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand help; and not __fish_seen_subcommand_from token tokens revoke explain leases mapfile relay serve help" -f -a "serve" -d 'What the manager starts, with the listening socket as standard input'
complete -c gm-gateway -n "__fish_gm_gateway_using_subcommand help; and not __fish_seen_subcommand_from token tokens revoke explain leases mapfile relay serve help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
