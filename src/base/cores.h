/* cores.h - how many processors there are to work on. */
#ifndef SW_BASE_CORES_H
#define SW_BASE_CORES_H

/* The processors that this process may run on; at least 1. */
int sw_cores(void);

#endif
