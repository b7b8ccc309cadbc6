/* Shows what a backend makes of a stored matrix, for tests/e2e/test_weight_types.py.
 *
 *   backend_probe BACKEND.so TYPE ROWS COLUMNS < the matrix's bytes > floats
 *
 * The floats are four matrices of ROWS rows: the weights by EMBED, a random x, LINEAR of x, and the
 * weights as the conformance suite decodes them.
 */
#include "host.h"
#include "verify/backend/rig.h"

#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    static struct conformance options = {.host = &test_host};

    if (argc != 5 || !(options.plugin = host_enter(argv[1], 1, 1, &trial.err)))
        return 2;
    trial_begin(&options);

    uint32_t n_rows = strtoul(argv[3], NULL, 10);
    uint32_t n_columns = strtoul(argv[4], NULL, 10);
    struct sketch *s = sketch_new(0);
    const struct tenon_tensor *matrix =
        sketch_matrix(s, strtoul(argv[2], NULL, 10), n_rows, n_columns);
    bool is_whole = fread(s->tensors[0].bytes, matrix->row_bytes, n_rows, stdin) == n_rows;
    operand x = sketch_input(s, n_columns, TENON_ROWS_ALL);

    sketch_output(s, sketch_embed(s, (struct tenon_embed){0, TENON_EMBED_BY_POSITION, matrix, 1}));
    sketch_output(s, x);
    sketch_output(s, sketch_linear(s, x, matrix, false));

    struct outcome outcome =
        rig_run(s, &(struct workload){.lengths = {n_rows}}, (struct manner){0});

    fwrite(outcome.values, sizeof(float), outcome.count, stdout);
    fwrite(sketch_weights(matrix), sizeof(float), (size_t)n_rows * n_columns, stdout);
    trial_release();
    return !is_whole;
}
