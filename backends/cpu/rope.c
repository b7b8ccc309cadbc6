/* rope.c: rotary positions. Angles are made for the rows of each batch, so a long context needs no
 * table. */
#include "instance.h"

#include <math.h>
#include <string.h>

#define SERIES_TERMS 7

/* Our own, because those of C libraries differ in the last bit from one version or CPU to the next.
 * The error is far below a float's, for any angle that a position gives. */
static void sine_and_cosine(double angle, double *sine, double *cosine)
{
    static const double quarter_turn[2] = {0x1.921fb5p0, 0x1.110b4611a6263p-26};
    static const double cosine_terms[SERIES_TERMS] = {
        1.0 / 479001600, -1.0 / 3628800, 1.0 / 40320, -1.0 / 720, 1.0 / 24, -1.0 / 2, 1};
    static const double sine_terms[SERIES_TERMS] = {
        1.0 / 6227020800, -1.0 / 39916800, 1.0 / 362880, -1.0 / 5040, 1.0 / 120, -1.0 / 6, 1};

    double quarters = rint(angle * M_2_PI);
    double rest = angle - quarters * quarter_turn[0] - quarters * quarter_turn[1];
    double c = 0;
    double s = 0;

    for (size_t i = 0; i < SERIES_TERMS; i++) {
        c = c * (rest * rest) + cosine_terms[i];
        s = s * (rest * rest) + sine_terms[i];
    }
    s *= rest;

    double by_quadrant[5] = {s, c, -s, -c, s};
    size_t quadrant = (size_t)(quarters - 4 * floor(quarters / 4));

    *sine = by_quadrant[quadrant];
    *cosine = by_quadrant[quadrant + 1];
}

/* Each column gets the factors for itself and for its partner, as the rotate kernel takes them. */
void rope_angles(const struct angles *angles, uint32_t position, float *out)
{
    size_t n_pairs = angles->rotated_width / 2;
    bool is_adjacent = angles->pairing == TENON_ROPE_ADJACENT;
    float *sines = out + angles->rotated_width;

    for (size_t pair = 0; pair < n_pairs; pair++) {
        size_t a = is_adjacent ? 2 * pair : pair;
        size_t b = is_adjacent ? a + 1 : a + n_pairs;
        double sine;
        double cosine;

        sine_and_cosine((float)position * angles->frequencies[pair], &sine, &cosine);
        out[a] = out[b] = (float)(cosine * angles->scale);
        sines[b] = (float)(sine * angles->scale);
        sines[a] = -sines[b];
    }
}

void rope_head(const struct kernels *kernels, const struct rope *rope, size_t batch_row,
               const float *x, float *out)
{
    const struct angles *angles = rope->angles;
    const float *cosines = (const float *)buffer_row(angles->table, batch_row);
    size_t n = angles->rotated_width;

    kernels->rotate(out, x, cosines, cosines + n, n, angles->pairing);
    if (n < rope->head_width)
        memcpy(out + n, x + n, (rope->head_width - n) * sizeof(float));
}
