// Stands in for libnvidia-ml.so.1 on a machine with two GPUs, of which the first is never used.
//
// Each reading of the second is the number in the file of its name, in the folder $NVML_STAND_IN. Its processes are
// those in the file `pids` that are alive. The structs and units are those of nvml.h.

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

typedef unsigned long long wide;
struct process { unsigned pid; wide memory; unsigned gpu_instance, compute_instance; };
struct event { long device; wide type, data; unsigned gpu_instance, compute_instance; };
enum { SUCCESS = 0, TIMEOUT = 10, USED_GPU = 2 };

static FILE *file(long gpu, const char *name) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", getenv("NVML_STAND_IN"), name);
  return gpu == USED_GPU ? fopen(path, "r") : NULL;
}

static wide reading(long gpu, const char *name, wide usual) {
  FILE *text = file(gpu, name);
  wide value = usual;
  if (text && fscanf(text, "%llu", &value) != 1) value = usual;
  if (text) fclose(text);
  return value;
}

int nvmlDeviceGetComputeRunningProcesses_v3(long gpu, unsigned *count, struct process *list) {
  FILE *text = file(gpu, "pids");
  unsigned pid;
  *count = 0;
  while (text && fscanf(text, "%u", &pid) == 1)
    if (kill(pid, 0) == 0) list[(*count)++] = (struct process){.pid = pid};
  if (text) fclose(text);
  return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(long gpu, wide *total_free_used) {
  struct process list[64];
  unsigned count;
  nvmlDeviceGetComputeRunningProcesses_v3(gpu, &count, list);
  total_free_used[2] = (615ULL + 30000ULL * count) << 20;
  return SUCCESS;
}

int nvmlDeviceGetPowerUsage(long gpu, unsigned *milliwatts) {
  *milliwatts = reading(gpu, "power_mw", gpu == USED_GPU ? 500000 : 80000);
  return SUCCESS;
}

int nvmlDeviceGetTotalEnergyConsumption(long gpu, wide *millijoules) {
  struct timespec now;
  unsigned milliwatts;
  clock_gettime(CLOCK_MONOTONIC, &now);
  nvmlDeviceGetPowerUsage(gpu, &milliwatts);
  *millijoules = reading(gpu, "energy_mj", milliwatts * (now.tv_sec + now.tv_nsec / 1e9));
  return SUCCESS;
}

int nvmlEventSetWait_v2(void *set, struct event *event, unsigned milliseconds) {
  static wide reported;
  wide code = reading(USED_GPU, "xid", 0);
  if (code == reported) return TIMEOUT;
  *event = (struct event){.device = USED_GPU, .type = 8, .data = reported = code};
  return SUCCESS;
}

#define GIVES(name, parameters, statement) int nvml##name parameters { statement; return SUCCESS; }
GIVES(Init_v2, (void), )
GIVES(EventSetCreate, (void **set), *set = set)
GIVES(DeviceRegisterEvents, (long gpu, wide types, void *set), )
GIVES(DeviceGetCount_v2, (unsigned *count), *count = 2)
GIVES(DeviceGetHandleByIndex_v2, (unsigned index, long *gpu), *gpu = index + 1)
GIVES(SystemGetDriverVersion, (char *text, unsigned size), snprintf(text, size, "580.65"))
GIVES(DeviceGetName, (long gpu, char *text, unsigned size), snprintf(text, size, "Stand-in GPU"))
GIVES(DeviceGetUUID, (long gpu, char *text, unsigned size), snprintf(text, size, "GPU-%ld", gpu))
GIVES(DeviceGetEnforcedPowerLimit, (long gpu, unsigned *milliwatts), *milliwatts = reading(gpu, "limit_mw", 700000))
GIVES(DeviceGetClockInfo, (long gpu, int type, unsigned *mhz), *mhz = 1980)
GIVES(DeviceGetCurrentClocksThrottleReasons, (long gpu, wide *bits), *bits = reading(gpu, "clocks_event_reasons", 4))
