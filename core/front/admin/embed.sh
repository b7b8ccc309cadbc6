#!/bin/sh
# Prints a C initializer for each file: its name, and its bytes with a NUL after them.
set -eu

for file; do
    bytes=$(od -An -v -tx1 "$file")

    printf '{"%s", (const unsigned char[]){\n' "${file##*/}"
    printf '%s\n' "$bytes" | sed 's/ \(..\)/0x\1,/g'
    printf '0}},\n'
done
