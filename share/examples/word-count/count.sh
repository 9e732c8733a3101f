#!/bin/sh
# Lists the commonest words of the file "text". APPS/WORDS says how many, and sets the locale.
tr -cs '[:alpha:]' '\n' <text | tr '[:upper:]' '[:lower:]' | sort | uniq -c | sort -k1,1nr -k2 |
    head -n "${WORDS_TOP:?}" | awk '{ print $2, $1 }' >commonest
