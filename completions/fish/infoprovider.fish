complete -c infoprovider -s f -l format -d 'What to make; may be repeated, each with an --output [default: json]' -r -f -a "json\t'An object for each site, on a line of its own'
glue2\t'GLUE2 as XML'
ldif\t'GLUE2 as LDIF, under o=glue'
nordugrid\t'NorduGrid\'s schema as LDIF, under Mds-Vo-name=local,o=grid'
prometheus\t'Prometheus\'s text format'
html\t'The monitor page'"
complete -c infoprovider -s o -l output -d 'Replace this file in one step, and print nothing' -r -F
complete -c infoprovider -l register -d 'Put the site\'s record in these registries, or in those of gridmill.toml; prints nothing unless a format is asked for' -r -f -a "(__fish_complete_directories)"
complete -c infoprovider -l registry -d 'Publish all the sites of this registry, and not this one' -r -f -a "(__fish_complete_directories)"
complete -c infoprovider -l token-file -d 'Take the token of a gateway from this file, which has an address on each line [default: with --register, the cluster_token_file of gridmill.toml]' -r -F
complete -c infoprovider -l dir -d 'The control directory [default: $GRIDMILL_DIR, or else $XDG_STATE_HOME/gridmill, or else the host\'s shared site]' -r -f -a "(__fish_complete_directories)"
complete -c infoprovider -l site -d 'Act at this site, which is a name from `gridmill connect` or an address; several with commas [default: $GRIDMILL_SITE, unless --dir is given]' -r
complete -c infoprovider -l with-private -d 'Put what private_data hides into files and registries too; for operators'
complete -c infoprovider -l json -d 'The same as --format json'
complete -c infoprovider -s h -l help -d 'Print help (see more with \'--help\')'
complete -c infoprovider -s V -l version -d 'Print version'
