complete -c gm-jobs -s c -l conffile -d 'Use the control directory that holds this gridmill.toml' -r -F
complete -c gm-jobs -s d -l controldir -d 'Use this control directory' -r -F
complete -c gm-jobs -s f -l filteruser -d 'List only the jobs of this owner; the totals still count all' -r
complete -c gm-jobs -s j -l filterjob -d 'List and count only this job' -r
complete -c gm-jobs -s k -l killjob -d 'Cancel this job' -r
complete -c gm-jobs -s K -l killuser -d 'Cancel the jobs of this owner' -r
complete -c gm-jobs -s r -l remjob -d 'Clean this job, which must have ended' -r
complete -c gm-jobs -s R -l remuser -d 'Clean the ended jobs of this owner' -r
complete -c gm-jobs -s E -l showdeleg -d 'Print this delegation' -r
complete -c gm-jobs -s D -l showdelegjob -d 'Print this job\'s delegation' -r
complete -c gm-jobs -s o -l output -d 'Write to this file instead of standard output' -r -F
complete -c gm-jobs -s x -l debug -d 'From INFO on, name each job that is acted on; below ERROR, print no complaints' -r -f -a "FATAL\t''
ERROR\t''
WARNING\t''
INFO\t''
VERBOSE\t''
DEBUG\t''"
complete -c gm-jobs -l dir -d 'The control directory [default: $GRIDMILL_DIR, or else $XDG_STATE_HOME/gridmill, or else the host\'s shared site]' -r -f -a "(__fish_complete_directories)"
complete -c gm-jobs -l site -d 'Act at this site, which is a name from `gridmill connect` or an address; several with commas [default: $GRIDMILL_SITE, unless --dir is given]' -r
complete -c gm-jobs -s l -l longlist -d 'Print several lines for each job'
complete -c gm-jobs -s J -l notshowjobs -d 'Print no list of jobs'
complete -c gm-jobs -s S -l notshowstates -d 'Print no totals'
complete -c gm-jobs -s s -l showshares -d 'Print the files in each transfer share, instead of jobs and totals'
complete -c gm-jobs -s w -l showservice -d 'Print whether the manager runs'
complete -c gm-jobs -s e -l listdelegs -d 'List the delegations'
complete -c gm-jobs -l json -d 'Print an object for each job, and one with the totals'
complete -c gm-jobs -s h -l help -d 'Print help (see more with \'--help\')'
complete -c gm-jobs -s V -l version -d 'Print version'
