#include "functions.h"

const float sw_exponent_range[2] = {-127, 128};
