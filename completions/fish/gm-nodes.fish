# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_gm_nodes_global_optspecs
    string join \n json factory v/verbose dir= site= h/help V/version
end

function __fish_gm_nodes_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_gm_nodes_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_gm_nodes_using_subcommand
    set -l cmd (__fish_gm_nodes_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c gm-nodes -n "__fish_gm_nodes_needs_command" -l dir -d 'The control directory [default: $GRIDMILL_DIR, or else $XDG_STATE_HOME/gridmill, or else the host\'s shared site]' -r -f -a "(__fish_complete_directories)"
complete -c gm-nodes -n "__fish_gm_nodes_needs_command" -l site -d 'Act at this site, which is a name from `gridmill connect` or an address; several with commas [default: $GRIDMILL_SITE, unless --dir is given]' -r
complete -c gm-nodes -n "__fish_gm_nodes_needs_command" -l json -d 'Print an object for each node'
complete -c gm-nodes -n "__fish_gm_nodes_needs_command" -l factory -d 'List only the factory\'s decisions'
complete -c gm-nodes -n "__fish_gm_nodes_needs_command" -s v -l verbose -d 'Add the worker\'s process id and the GPUs\' ids'
complete -c gm-nodes -n "__fish_gm_nodes_needs_command" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c gm-nodes -n "__fish_gm_nodes_needs_command" -s V -l version -d 'Print version'
complete -c gm-nodes -n "__fish_gm_nodes_needs_command" -f -a "list" -d 'List the nodes; the default'
complete -c gm-nodes -n "__fish_gm_nodes_needs_command" -f -a "drain" -d 'Start no more jobs on these nodes; running ones go on'
complete -c gm-nodes -n "__fish_gm_nodes_needs_command" -f -a "resume" -d 'Let drained nodes take jobs again'
complete -c gm-nodes -n "__fish_gm_nodes_needs_command" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c gm-nodes -n "__fish_gm_nodes_using_subcommand list" -l dir -d 'The control directory [default: $GRIDMILL_DIR, or else $XDG_STATE_HOME/gridmill, or else the host\'s shared site]' -r -f -a "(__fish_complete_directories)"
complete -c gm-nodes -n "__fish_gm_nodes_using_subcommand list" -l site -d 'Act at this site, which is a name from `gridmill connect` or an address; several with commas [default: $GRIDMILL_SITE, unless --dir is given]' -r
complete -c gm-nodes -n "__fish_gm_nodes_using_subcommand list" -l json -d 'Print an object for each node'
complete -c gm-nodes -n "__fish_gm_nodes_using_subcommand list" -l factory -d 'List only the factory\'s decisions'
complete -c gm-nodes -n "__fish_gm_nodes_using_subcommand list" -s v -l verbose -d 'Add the worker\'s process id and the GPUs\' ids'
complete -c gm-nodes -n "__fish_gm_nodes_using_subcommand list" -s h -l help -d 'Print help'
complete -c gm-nodes -n "__fish_gm_nodes_using_subcommand drain" -l reason -d 'Why, for the listing' -r
complete -c gm-nodes -n "__fish_gm_nodes_using_subcommand drain" -l dir -d 'The control directory [default: $GRIDMILL_DIR, or else $XDG_STATE_HOME/gridmill, or else the host\'s shared site]' -r -f -a "(__fish_complete_directories)"
complete -c gm-nodes -n "__fish_gm_nodes_using_subcommand drain" -l site -d 'Act at this site, which is a name from `gridmill connect` or an address; several with commas [default: $GRIDMILL_SITE, unless --dir is given]' -r
complete -c gm-nodes -n "__fish_gm_nodes_using_subcommand drain" -l json -d 'Print an object for each node'
complete -c gm-nodes -n "__fish_gm_nodes_using_subcommand drain" -l factory -d 'List only the factory\'s decisions'
complete -c gm-nodes -n "__fish_gm_nodes_using_subcommand drain" -s v -l verbose -d 'Add the worker\'s process id and the GPUs\' ids'
complete -c gm-nodes -n "__fish_gm_nodes_using_subcommand drain" -s h -l help -d 'Print help'
complete -c gm-nodes -n "__fish_gm_nodes_using_subcommand resume" -l dir -d 'The control directory [default: $GRIDMILL_DIR, or else $XDG_STATE_HOME/gridmill, or else the host\'s shared site]' -r -f -a "(__fish_complete_directories)"
complete -c gm-nodes -n "__fish_gm_nodes_using_subcommand resume" -l site -d 'Act at this site, which is a name from `gridmill connect` or an address; several with commas [default: $GRIDMILL_SITE, unless --dir is given]' -r
complete -c gm-nodes -n "__fish_gm_nodes_using_subcommand resume" -l json -d 'Print an object for each node'
complete -c gm-nodes -n "__fish_gm_nodes_using_subcommand resume" -l factory -d 'List only the factory\'s decisions'
complete -c gm-nodes -n "__fish_gm_nodes_using_subcommand resume" -s v -l verbose -d 'Add the worker\'s process id and the GPUs\' ids'
complete -c gm-nodes -n "__fish_gm_nodes_using_subcommand resume" -s h -l help -d 'Print help'
complete -c gm-nodes -n "__fish_gm_nodes_using_subcommand help; and not __fish_seen_subcommand_from list drain resume help" -f -a "list" -d 'List the nodes; the default'
complete -c gm-nodes -n "__fish_gm_nodes_using_subcommand help; and not __fish_seen_subcommand_from list drain resume help" -f -a "drain" -d 'Start no more jobs on these nodes; running ones go on'
complete -c gm-nodes -n "__fish_gm_nodes_using_subcommand help; and not __fish_seen_subcommand_from list drain resume help" -f -a "resume" -d 'Let drained nodes take jobs again'
complete -c gm-nodes -n "__fish_gm_nodes_using_subcommand help; and not __fish_seen_subcommand_from list drain resume help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
