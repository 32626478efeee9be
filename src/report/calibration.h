/* calibration.h - the rates that `calibrate` measured, on one screen. */
#ifndef SW_REPORT_CALIBRATION_H
#define SW_REPORT_CALIBRATION_H

#include "cost/timings.h"

void sw_write_calibration(sw_text *out, const sw_cluster *cluster, int threads, const char *path);

/* Each timing beside what the cluster predicted before the fit and after it; and their errors. */
void sw_write_fit(sw_text *out, const sw_timings *timings, const sw_cluster *before,
                  const sw_cluster *after);

void sw_write_correction(sw_text *out, double seconds_before, double seconds_after, double factor);

#endif
