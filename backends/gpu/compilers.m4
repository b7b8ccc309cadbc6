dnl Finds the compilers of the GPU backends, and of their emulated build.

dnl TENON_TRY_KERNEL(COMMAND, HEADER, LIBRARIES): sets has_kernel to whether COMMAND compiles a
dnl kernel that the C compiler can link into a plugin.
AC_DEFUN([TENON_TRY_KERNEL], [
    cat >conftest.cc <<EOF
#include <$2>
__global__ void kernel(int *x) { *x = 1; }
void launch(int *x) { kernel<<<1, 1>>>(x); }
EOF
    has_kernel=no
    AS_IF([AM_RUN_LOG([$1 -c conftest.cc -o conftest.o]) &&
           AM_RUN_LOG([$CC $LDFLAGS -shared -Wl,-z,defs -o conftest.so conftest.o $3])],
          [has_kernel=yes])
    rm -f conftest.cc conftest.o conftest.so
])

dnl TENON_VENDOR(NAME, UPPER-CASE NAME, COMPILER VARIABLE, COMPILER, ITS USUAL FOLDER, TARGETS, TEST)
AC_DEFUN([TENON_VENDOR], [
    AC_ARG_WITH([$1], [AS_HELP_STRING([--with-$1],
        [require the $2 backend, which is otherwise built if $4 works])], [], [with_$1=check])
    AC_ARG_WITH([$1-targets], [AS_HELP_STRING([--with-$1-targets=LIST],
        [the architectures that it runs on ($6)])], [], [with_$1_targets=$6])
    AC_ARG_VAR([$3], [the $2 compiler])
    AC_ARG_VAR([$3FLAGS], [more flags for it])
    AC_ARG_VAR([$2_LIBS], [how to link the $2 runtime])

    has_kernel=no
    AS_IF([test "$with_$1" != no], [
        AC_PATH_PROG([$3], [$4], [], [$PATH$PATH_SEPARATOR$5])
        AC_MSG_CHECKING([whether $4 builds a kernel for $with_$1_targets])
        targets=`echo "$with_$1_targets" | tr , ' '`
        AS_IF([test -n "$$3"], [$7])
        AC_MSG_RESULT([$has_kernel])
    ])

    AS_IF([test "$with_$1$has_kernel" = yesno],
          [AC_MSG_FAILURE([--with-$1 needs a $4 that builds for $with_$1_targets: set $3 to its path])])
    AC_SUBST([$2_TARGETS])
    AM_CONDITIONAL([HAVE_$2], [test "$has_kernel" = yes])
])

AC_DEFUN([TENON_GPU], [
    TENON_VENDOR([cuda], [CUDA], [NVCC], [nvcc], [/usr/local/cuda/bin], [[80,90]], [
        dnl The last target's PTX is kept too, which the driver compiles for a later card.
        for target in $targets; do
            CUDA_TARGETS="$CUDA_TARGETS -gencode arch=compute_$target,code=sm_$target"
        done
        CUDA_TARGETS="$CUDA_TARGETS -gencode arch=compute_$target,code=compute_$target"

        cuda_folders=`$NVCC --dryrun conftest.o 2>&1 | sed -n 's/^#. LIBRARIES=//p' | tr -d '"'`
        : "${CUDA_LIBS:=$cuda_folders -lcudart_static -lstdc++ -ldl -lrt -lpthread}"
        TENON_TRY_KERNEL([$NVCC -x cu -Xcompiler -fPIC $CUDA_TARGETS $NVCCFLAGS], [cuda_runtime.h],
                         [$CUDA_LIBS])
    ])

    TENON_VENDOR([hip], [HIP], [HIPCC], [hipcc], [/opt/rocm/bin], [[gfx90a,gfx1030]], [
        for target in $targets; do
            HIP_TARGETS="$HIP_TARGETS --offload-arch=$target"
        done

        hip_folder=`readlink -f "$HIPCC" | sed 's,/bin/@<:@^/@:>@*$,/lib,'`
        AS_IF([test -z "$HIP_LIBS" && test -e "$hip_folder/libamdhip64.so"],
              [HIP_LIBS="-L$hip_folder -Wl,-rpath,$hip_folder -lamdhip64 -lstdc++"])
        : "${HIP_LIBS:=-lamdhip64 -lstdc++}"
        TENON_TRY_KERNEL([$HIPCC -x hip -fPIC $HIP_TARGETS $HIPCCFLAGS], [hip/hip_runtime.h],
                         [$HIP_LIBS])
    ])

    AC_MSG_CHECKING([whether $CXX works, for the emulated GPU that tests use])
    AC_LANG_PUSH([C++])
    AC_LINK_IFELSE([AC_LANG_PROGRAM([], [[return __builtin_bit_cast(int, 0.0F);]])],
                   [has_emulator=yes], [has_emulator=no])
    AC_LANG_POP([C++])
    AC_MSG_RESULT([$has_emulator])
    AM_CONDITIONAL([HAVE_EMULATOR], [test "$has_emulator" = yes])
])
