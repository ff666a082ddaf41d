/* A made-up NVML, for the GPUs of cuda.c. Its driver runs CUDA 12.4.
 * REASONS is the name of its call for throttling, if it has one. */
#include <stdlib.h>
#include <string.h>

static int copied(char *to, const char *text, unsigned size) { strncpy(to, text, size); return 0; }

int nvmlInit_v2(void) { return getenv("FAKE_NVML_MISMATCH") ? 18 : 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **handle) { return index > 1; }
int nvmlDeviceGetHandleByUUID(const char *uuid, void **handle) { return strncmp(uuid, "GPU-a", 5); }
int nvmlDeviceGetName(void *handle, char *to, unsigned size) { return copied(to, "Made-up GPU", size); }
int nvmlSystemGetDriverVersion(char *to, unsigned size) { return copied(to, "550.1", size); }
int nvmlSystemGetCudaDriverVersion(int *version) { *version = 12040; return 0; }
int nvmlDeviceGetClockInfo(void *handle, int clock, unsigned *mhz) { *mhz = 1980; return clock != 1; }
int nvmlDeviceGetComputeMode(void *handle, int *mode) { *mode = getenv("FAKE_EXCLUSIVE") ? 3 : 0; return 0; }
#ifdef REASONS
int REASONS(void *handle, unsigned long long *mask) { *mask = getenv("FAKE_HOT") ? 0x45 : 0x01; return 0; }
#endif
