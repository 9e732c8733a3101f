complete -c gm-worker -l cgroup -d '"auto", "off", or a delegated cgroup v2 directory, as in gridmill.toml' -r
complete -c gm-worker -l part -r
complete -c gm-worker -l usher -r -F
complete -c gm-worker -l shepherd
complete -c gm-worker -l shared
complete -c gm-worker -s h -l help -d 'Print help (see more with \'--help\')'
complete -c gm-worker -s V -l version -d 'Print version'
