# shellcheck shell=sh
# What the stand-ins share. Each is one file, run through links that have its commands' names, and
# each puts its system's face on the tiny queue of the example back-end.
library=$(dirname "$(readlink -f "$0")")/../../share/backend/example/queue.sh
# shellcheck source=share/backend/example/queue.sh
. "$library"

program=${0##*/}
lock
printf '%s\n' "$(printf %s "$program $*" | tr '\n' ' ')" >>"$TINY_QUEUE/calls"

# fail STATUS LINE...
fail() {
    code=$1
    shift
    printf '%s\n' "$@" >&2
    exit "$code"
}

fail_if_down() {
    [ ! -e "$TINY_QUEUE/down" ] || fail "$@"
}

fail_if_full() {
    [ ! -e "$TINY_QUEUE/full" ] || fail "$@"
}

hold() {
    if ! load "$1" || [ "$state" != waiting ]; then fail 1 "$program: job $1 is not waiting"; fi
    echo held >"$job/state"
}

has_ended() {
    [ "$state" != waiting ] && [ "$state" != held ] && [ "$state" != running ]
}

has_begun() {
    [ "$state" != waiting ] && [ "$state" != held ] &&
        { [ "$state" != cancelled ] || [ -e "$job/cancelled" ]; }
}

# for_each_job COMMAND...: runs it with each job loaded.
for_each_job() {
    for each in $(all_ids); do
        if load "$each"; then "$@"; fi
    done
}

load_named() {
    for each in $(all_ids); do
        if load "$each" && [ "$name" = "$1" ]; then return 0; fi
    done
    return 1
}

# From HH:MM:SS. Each part loses a leading zero, which would make it octal.
seconds_of() {
    hours=${1%%:*} minutes=${1#*:} seconds=${1##*:}
    minutes=${minutes%:*}
    echo $((${hours#0} * 3600 + ${minutes#0} * 60 + ${seconds#0}))
}

# spool DIRECTORY LOG VARIABLE=VALUE...: queues the script on standard input as the new job.
spool() {
    cat >"$job/script"
    {
        printf 'cd %s\nexec >>%s 2>&1\nexec env' "$(quoted "$1")" "$(quoted "$2")"
        shift 2
        for word in "$@" /bin/sh "$job/script"; do printf ' %s' "$(quoted "$word")"; done
    } >"$job/command"
    enqueue
}
