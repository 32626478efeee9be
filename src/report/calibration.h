/* calibration.h - the rates that `calibrate` measured, on one screen. */
#ifndef SW_REPORT_CALIBRATION_H
#define SW_REPORT_CALIBRATION_H

#include "cost/cluster.h"

void sw_write_calibration(sw_text *out, const sw_cluster *cluster, int threads, const char *path);

#endif
