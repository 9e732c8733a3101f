# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_gm_acct_global_optspecs
    string join \n since= until= utc b/by= u/user= A/account= vo= p/queue= r/resource= json csv no-header dir= site= h/help V/version
end

function __fish_gm_acct_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_gm_acct_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_gm_acct_using_subcommand
    set -l cmd (__fish_gm_acct_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c gm-acct -n "__fish_gm_acct_needs_command" -l since -d 'From the start of this period, or from a time such as 2026-12-01T08:00' -r
complete -c gm-acct -n "__fish_gm_acct_needs_command" -l until -d 'Up to the end of this period, or up to such a time' -r
complete -c gm-acct -n "__fish_gm_acct_needs_command" -s b -l by -d 'What gets a row of its own; several, with commas [default: user]' -r -f -a "user\t''
account\t''
vo\t''
queue\t''
resource\t''
day\t''
week\t''
month\t''
year\t''
total\t''"
complete -c gm-acct -n "__fish_gm_acct_needs_command" -s u -l user -d 'Only the jobs of these users; a DN or a token\'s identity needs a --user of its own' -r
complete -c gm-acct -n "__fish_gm_acct_needs_command" -s A -l account -d 'Only the jobs of these accounts' -r
complete -c gm-acct -n "__fish_gm_acct_needs_command" -l vo -d 'Only the jobs of these VOs' -r
complete -c gm-acct -n "__fish_gm_acct_needs_command" -s p -l queue -l partition -d 'Only what ran in these queues' -r
complete -c gm-acct -n "__fish_gm_acct_needs_command" -s r -l resource -d 'Only what was granted one of these shared resources' -r
complete -c gm-acct -n "__fish_gm_acct_needs_command" -l dir -d 'The control directory [default: $GRIDMILL_DIR, or else $XDG_STATE_HOME/gridmill, or else the host\'s shared site]' -r -f -a "(__fish_complete_directories)"
complete -c gm-acct -n "__fish_gm_acct_needs_command" -l site -d 'Act at this site, which is a name from `gridmill connect` or an address; several with commas [default: $GRIDMILL_SITE, unless --dir is given]' -r
complete -c gm-acct -n "__fish_gm_acct_needs_command" -l utc -d 'Take dates as UTC, as exported records do'
complete -c gm-acct -n "__fish_gm_acct_needs_command" -l json -d 'Print an object for each row'
complete -c gm-acct -n "__fish_gm_acct_needs_command" -l csv -d 'Print comma-separated values'
complete -c gm-acct -n "__fish_gm_acct_needs_command" -l no-header -d 'Leave out the headings'
complete -c gm-acct -n "__fish_gm_acct_needs_command" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c gm-acct -n "__fish_gm_acct_needs_command" -s V -l version -d 'Print version'
complete -c gm-acct -n "__fish_gm_acct_needs_command" -a "export" -d 'Send the records that each target has not had yet; made for cron, and silent on success'
complete -c gm-acct -n "__fish_gm_acct_needs_command" -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c gm-acct -n "__fish_gm_acct_using_subcommand export" -l again -d 'Also send again what ended in this period, by UTC; --since and --until do the same' -r
complete -c gm-acct -n "__fish_gm_acct_using_subcommand export" -l since -d 'From the start of this period, or from a time such as 2026-12-01T08:00' -r
complete -c gm-acct -n "__fish_gm_acct_using_subcommand export" -l until -d 'Up to the end of this period, or up to such a time' -r
complete -c gm-acct -n "__fish_gm_acct_using_subcommand export" -l dir -d 'The control directory [default: $GRIDMILL_DIR, or else $XDG_STATE_HOME/gridmill, or else the host\'s shared site]' -r -f -a "(__fish_complete_directories)"
complete -c gm-acct -n "__fish_gm_acct_using_subcommand export" -l site -d 'Act at this site, which is a name from `gridmill connect` or an address; several with commas [default: $GRIDMILL_SITE, unless --dir is given]' -r
complete -c gm-acct -n "__fish_gm_acct_using_subcommand export" -s n -l dry-run -d 'Print the messages, and neither send them nor note them as sent'
complete -c gm-acct -n "__fish_gm_acct_using_subcommand export" -s v -l verbose -d 'Say how much went to each target'
complete -c gm-acct -n "__fish_gm_acct_using_subcommand export" -s h -l help -d 'Print help'
complete -c gm-acct -n "__fish_gm_acct_using_subcommand help; and not __fish_seen_subcommand_from export help" -f -a "export" -d 'Send the records that each target has not had yet; made for cron, and silent on success'
complete -c gm-acct -n "__fish_gm_acct_using_subcommand help; and not __fish_seen_subcommand_from export help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
