// Elementary functions of f32 scalars and vectors, as straight-line code.
//
// Each is within 2 ulp for every argument, subnormal ones included, and treats NaN, the
// infinities and -0 as libm does. MLIR's own approximations give up several of those.

#ifndef INGOT_LIB_TARGET_CPU_ELEMENTARY_H
#define INGOT_LIB_TARGET_CPU_ELEMENTARY_H

#include "Number.h"

namespace ingot::cpu {

Number exp(Number x);
Number log(Number x);
Number log1p(Number x);
Number tanh(Number x);
Number erf(Number x);

} // namespace ingot::cpu

#endif
