/* The one constant of functions.h that the optimiser must not see. */
#include "functions.h"

const float sw_exponent_range[2] = {-127, 128};
