# shellcheck shell=sh disable=SC2154,SC2329,SC2317
# Runs stage 0 of the function gm_rte, and prints the name and value of each joboption_ variable,
# each followed by a NUL. The lines before these define them all.

gm_tell() {
    set +eux
    unset IFS
    gm_told=1
    # A line within some value may look like a name, but then no such variable is set.
    for gm_name in $(set | LC_ALL=C command -p sed -n 's/^joboption_\([A-Za-z0-9_]\{1,\}\)=.*/\1/p'); do
        eval "gm_is_set=\${joboption_$gm_name+1} gm_value=\$joboption_$gm_name"
        [ -z "$gm_is_set" ] || printf '%s\0%s\0' "$gm_name" "$gm_value"
    done
    printf end
} >&7

exec 7>&1 >&2
gm_told=''
trap '[ -n "$gm_told" ] || gm_tell' EXIT
gm_rte 0 </dev/null
gm_status=$?
gm_tell
exit "$gm_status"
