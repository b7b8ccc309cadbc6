/* Shows what the backend makes of a stored matrix, for tests/e2e/test_cpu_types.py.
 *
 *   cpu_probe TYPE ROWS COLUMNS < the matrix's bytes > floats
 *
 * The floats are three matrices of ROWS rows: the weights by EMBED, a random x, and LINEAR of x.
 */
#include "rig.h"

#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;

    uint32_t n_rows = strtoul(argv[2], NULL, 10);
    uint32_t n_columns = strtoul(argv[3], NULL, 10);
    struct sketch *s = sketch_new(0);
    const struct tenon_tensor *matrix =
        sketch_matrix(s, strtoul(argv[1], NULL, 10), n_rows, n_columns);
    bool is_whole = fread(s->tensors[0].bytes, matrix->row_bytes, n_rows, stdin) == n_rows;
    operand x = sketch_input(s, n_columns, TENON_ROWS_ALL);

    sketch_output(s, op_embed(s, (struct tenon_embed){0, TENON_EMBED_BY_POSITION, matrix, 1}));
    sketch_output(s, x);
    sketch_output(s, op_linear(s, x, matrix, false));

    struct manner manner = {.kernels = getenv("TENON_CPU_KERNELS")};
    struct outcome outcome = rig_run(s, &(struct workload){.lengths = {n_rows}}, manner);

    fwrite(outcome.values, sizeof(float), outcome.count, stdout);
    free(outcome.values);
    sketch_free(s);
    return !is_whole;
}
