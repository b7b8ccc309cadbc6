# Checks that includes point one way: in core, to the same layer or a lower one, and from plugins,
# to nothing of core but the public headers.

BEGIN {
    n_layers = split("include; base config events; model text loader; sched; " \
                     "front engine replay verify bench; cli", layers, "; ")

    for (layer = 1; layer <= n_layers; layer++) {
        for (i = split(layers[layer], folders, " "); i > 0; i--)
            layer_of[folders[i]] = layer
    }
}

function complain(why) {
    printf "%s:%d: %s\n", FILENAME, FNR, why > "/dev/stderr"
    failed = 1
}

FNR == 1 {
    split(FILENAME, own, "/")
    in_core = own[1] == "core"
    if (in_core && !(own[2] in layer_of))
        complain("core/" own[2] " has no layer in contrib/layers.awk")
}

/^[ \t]*#[ \t]*include[ \t]*["<]/ {
    split($0, parts, /["<>]/)
    path = parts[2]
    sub(/^(\.\.\/)*(core\/)?/, "", path)

    if (split(path, wanted, "/") < 2 || !(wanted[1] in layer_of))
        next
    else if (!in_core)
        complain("a plugin sees only core/include, not " path)
    else if (own[2] in layer_of && layer_of[wanted[1]] > layer_of[own[2]])
        complain(path " is in a layer above core/" own[2])
}

END {
    exit failed
}
