# Checks that includes point one way. In core, they go to the same folder or to a lower layer, so no
# two folders need each other. A folder of backends or plugins sees the public headers, itself, and
# the `common` beside it.

BEGIN {
    n_layers = split("include; base; config events; model; text; loader; sched; engine verify; " \
                     "front bench; replay; cli", layers, "; ")

    for (layer = 1; layer <= n_layers; layer++) {
        for (i = split(layers[layer], folders, " "); i > 0; i--)
            layer_of["core/" folders[i]] = layer
    }

    vendor_header = "^(cuda|cublas|hip/|arm_neon|[a-z0-9]*intrin\\.h)"
}

function complain(why) {
    printf "%s:%d: %s\n", FILENAME, FNR, why > "/dev/stderr"
    failed = 1
}

function without_dots(path,    steps, n_steps, kept, n_kept, i) {
    n_steps = split(path, steps, "/")
    for (i = 1; i <= n_steps; i++) {
        if (steps[i] == ".." && n_kept > 0)
            n_kept--
        else if (steps[i] != "." && steps[i] != "")
            kept[++n_kept] = steps[i]
    }

    for (path = kept[i = 1]; i < n_kept;)
        path = path "/" kept[++i]
    return path
}

function exists(path,    line, is_there) {
    is_there = (getline line < path) >= 0
    close(path)
    return is_there
}

# The project's file that an include names, whichever search path would find it, or "".
function resolve(header,    roots, n_roots, path, i) {
    n_roots = split(folder " core/include " tree " core backends plugins tests .", roots, " ")
    for (i = 1; i <= n_roots; i++) {
        if (exists(path = without_dots(roots[i] "/" header)))
            return path
    }
    return ""
}

# Its first two folders, such as core/sched or backends/cpu.
function part_of(path,    steps) {
    split(path, steps, "/")
    return steps[1] "/" steps[2]
}

function may_include(part, wanted) {
    if (wanted == part || wanted == "core/include")
        return 1
    if (tree == "core")
        return wanted in layer_of && layer_of[wanted] < layer_of[part]
    return wanted == tree "/common"
}

FNR == 1 {
    tree = folder = FILENAME
    sub(/\/.*/, "", tree)
    sub(/\/[^\/]*$/, "", folder)
    part = part_of(FILENAME)

    if (tree == "core" && !(part in layer_of))
        complain(part " has no layer in contrib/layers.awk")
}

/^[ \t]*#[ \t]*include[ \t]*["<]/ {
    split($0, words, /["<>]/)
    path = resolve(words[2])

    if (path != "" && !may_include(part, part_of(path)))
        complain(part " may not include " path)
    else if (tree == "core" && words[2] ~ vendor_header)
        complain("core may not include a vendor's header, such as " words[2])
}

END {
    exit failed
}
