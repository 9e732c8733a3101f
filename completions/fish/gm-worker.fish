complete -c gm-worker -l cgroup -d '"auto", "off", or a delegated cgroup v2 directory, as in gridmill.toml' -r
complete -c gm-worker -l shepherd
complete -c gm-worker -s h -l help -d 'Print help (see more with \'--help\')'
complete -c gm-worker -s V -l version -d 'Print version'
