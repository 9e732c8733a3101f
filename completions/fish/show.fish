complete -c show -l dir -d 'The control directory [default: $GRIDMILL_DIR, or else $XDG_STATE_HOME/gridmill, or else the host\'s shared site]' -r -f -a "(__fish_complete_directories)"
complete -c show -l site -d 'Act at this site, which is a name from `gridmill connect` or an address; several with commas [default: $GRIDMILL_SITE, unless --dir is given]' -r
complete -c show -s o -l stdout -d 'Print the job\'s standard output'
complete -c show -s e -l stderr -d 'Print the job\'s standard error'
complete -c show -s f -l follow -d 'Print the output as it grows, until the job ends; both streams unless one is named'
complete -c show -l errors -d 'Print gridmill\'s own log of what went wrong with the job'
complete -c show -l status -d 'Print "running", "success" or "failed", as workflow tools expect; waiting is "running"'
complete -c show -l json -d 'Print an object for each job'
complete -c show -s v -l verbose -d 'Show all of a long history'
complete -c show -s h -l help -d 'Print help (see more with \'--help\')'
complete -c show -s V -l version -d 'Print version'
