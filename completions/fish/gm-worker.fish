complete -c gm-worker -l connect -d 'Be a pilot of the site at this address, which `gm-gateway token NAME --pilot` prints. Others can read a command line, so leave it out and set GRIDMILL_CONNECT' -r
complete -c gm-worker -l relay -d 'Call through the relay at this address, which `gm-gateway relay` prints. The token is still that of --connect' -r
complete -c gm-worker -l queue -d 'The queue to serve [default: the site\'s only pilot queue]' -r
complete -c gm-worker -l cores -d 'The cores to offer [default: all that it may use]' -r
complete -c gm-worker -l memory -d 'The memory to offer, in MiB or with a unit [default: all that it may use]' -r
complete -c gm-worker -l gpus -d 'How many to offer of the GPUs that it detects, or that CUDA_VISIBLE_DEVICES names [default: all]' -r
complete -c gm-worker -l time -d 'Take only jobs that end within this time, and leave shortly before it is up' -r
complete -c gm-worker -l idle -d 'Leave after this long without a job [default: stay]' -r
complete -c gm-worker -l name -d 'The host\'s name, as the site is to show it' -r
complete -c gm-worker -l validate -d 'Shell code that must succeed before it calls the site' -r
complete -c gm-worker -l scratch -d 'Where to keep the jobs\' files and the cache, until it leaves [default: $TMPDIR, or /tmp]' -r -f -a "(__fish_complete_directories)"
complete -c gm-worker -l cache -d 'How much to keep of inputs of 256K or more, for later jobs; 0 for none [default: a tenth of the free scratch space, up to 10G]' -r
complete -c gm-worker -l cgroup -d '"auto", "off", or a delegated cgroup v2 directory, as in gridmill.toml' -r
complete -c gm-worker -l part -r
complete -c gm-worker -l usher -r -F
complete -c gm-worker -l serve-relay -d 'The relay that the manager starts over ssh, on this port' -r
complete -c gm-worker -l simulate -d 'So many pilots that run nothing, for the benchmark' -r
complete -c gm-worker -l apart -d 'This host does not see the submitters\' files. Jobs run in scratch directories, with this process\'s environment and what they export by name'
complete -c gm-worker -l shepherd
complete -c gm-worker -l shared
complete -c gm-worker -s h -l help -d 'Print help (see more with \'--help\')'
complete -c gm-worker -s V -l version -d 'Print version'
