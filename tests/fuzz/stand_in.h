/* stand_in.h: functions that the linker puts in the place of others. Each needs a --wrap in
 * local.mk, and calls from within the function's own file still reach the real one. */
#ifndef TESTS_FUZZ_STAND_IN_H
#define TESTS_FUZZ_STAND_IN_H

/* Declares stand_in_NAME(), which is called, and real_NAME(). */
#define STAND_IN(name)                                                                             \
    __typeof__(name) stand_in_##name __asm__("__wrap_" #name), real_##name __asm__("__"            \
                                                                                   "real_" #name)

#endif
