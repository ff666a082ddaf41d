/* A made-up libcuda and libnvrtc: GPUs with one stream each, on a simulated clock.
 *
 * Memory is the host's, and a kernel's work is done at its launch. "Compiling" keeps the source,
 * which loading builds for the host, so it takes tinygrad's kernels without shared memory
 * (NOOPT=1). Of PTX it knows the example's gemm and the timer's gate, by name.
 * FAKE_CUDA_ERROR is what creating a context gives. FAKE_EXCLUSIVE names a lock file.
 * FAKE_CARDS has the digits of the cards that can be seen, in CUDA's order, as a cgroup or
 * CUDA_DEVICE_ORDER would leave them: "01" by default. FAKE_MIG makes each an instance of its card. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { BUSY = 46, NO_DEVICE = 100, BAD_ORDINAL = 101, BAD_IMAGE = 200, NOT_READY = 600 };
enum { LAUNCH_NS = 400000, KERNEL_NS = 2000, EVENT_NS = 500 }; /* the first is the host's */

static uint64_t host_ns, ready_ns[10];
static intptr_t current; /* a context is its GPU's number, plus one */

static uint64_t enqueue(uint64_t ns) {
    uint64_t *ready = &ready_ns[current - 1];
    return *ready = (*ready > host_ns ? *ready : host_ns) + ns;
}
static int wait_until(uint64_t ns) { host_ns = ns > host_ns ? ns : host_ns; return 0; }

int cuInit(unsigned flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return visible && !*visible ? NO_DEVICE : 0;
}
int cuDeviceGet(int *device, int ordinal) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    const char *cards = getenv("FAKE_CARDS") ? getenv("FAKE_CARDS") : "01";
    size_t at = visible ? atoi(visible) : ordinal;
    if ((visible && ordinal) || at >= strlen(cards)) return BAD_ORDINAL;
    *device = cards[at] - '0';
    return 0;
}
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, 0xA0 + device, 16); return 0; }
int cuDeviceGetUuid_v2(char *uuid, int device) {
    cuDeviceGetUuid(uuid, device);
    if (getenv("FAKE_MIG")) uuid[15] = atoi(getenv("FAKE_MIG"));
    return 0;
}
int cuDeviceGetPCIBusId(char *text, int size, int device) {
    return snprintf(text, size, "0000:%02X:00.0", 0x1A + device) >= size;
}
int cuDeviceComputeCapability(int *major, int *minor, int device) { *major = 9, *minor = 0; return 0; }
int cuDeviceCanAccessPeer(int *can, int a, int b) { *can = 0; return 0; }
int cuGetErrorString(int error, const char **text) {
    *text = error == BUSY ? "CUDA-capable device(s) is/are busy or unavailable" : "a made-up fault";
    return 0;
}
int cuCtxCreate_v2(intptr_t *context, unsigned flags, int device) {
    const char *error = getenv("FAKE_CUDA_ERROR"), *lock = getenv("FAKE_EXCLUSIVE");
    if (lock && flock(open(lock, O_CREAT | O_RDWR | O_CLOEXEC, 0600), LOCK_EX | LOCK_NB)) return BUSY;
    *context = current = device + 1;
    return error ? atoi(error) : 0;
}
int cuCtxSetCurrent(intptr_t context) { current = context; return 0; }
int cuCtxSynchronize(void) { return wait_until(ready_ns[current - 1]); }

int cuMemAlloc_v2(void **to, size_t size) { return posix_memalign(to, 256, size); }
int cuMemHostAlloc(void **to, size_t size, unsigned flags) { return cuMemAlloc_v2(to, size); }
int cuMemFree_v2(void *memory) { free(memory); return 0; }
int cuMemFreeHost(void *memory) { return cuMemFree_v2(memory); }
int cuMemcpyDtoDAsync_v2(void *to, void *from, size_t size, void *stream) {
    host_ns += LAUNCH_NS;
    enqueue(KERNEL_NS);
    memmove(to, from, size);
    return 0;
}
int cuMemcpyHtoDAsync_v2(void *to, void *from, size_t size, void *stream) {
    return cuMemcpyDtoDAsync_v2(to, from, size, stream);
}
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) {
    return cuMemcpyDtoDAsync_v2(to, from, size, 0) || cuCtxSynchronize();
}

int cuEventCreate(uint64_t **event, unsigned flags) { *event = calloc(1, sizeof **event); return 0; }
int cuEventDestroy_v2(uint64_t *event) { free(event); return 0; }
int cuEventRecord(uint64_t *event, void *stream) { *event = enqueue(EVENT_NS); return 0; }
int cuEventSynchronize(uint64_t *event) { return wait_until(*event); }
int cuStreamWaitEvent(void *stream, uint64_t *event, unsigned flags) { return 0; }
#ifndef WITHOUT_QUERY
int cuEventQuery(uint64_t *event) { return *event <= host_ns ? 0 : NOT_READY; }
#endif
int cuEventElapsedTime(float *ms, uint64_t *start, uint64_t *end) {
    *ms = (*end - *start) / 1e6;
    return *end <= host_ns ? 0 : NOT_READY;
}

typedef struct { unsigned x, y, z; } Size;
typedef struct { char *name; void (*run)(); Size *place; } Function;
typedef struct { Function *function; Size grid, block; unsigned shared; void **arguments, **extra; } Launch;

static const char PRELUDE[] =
    "#include <math.h>\n#undef INFINITY\n#undef NAN\n#define __global__\n#define __device__\n"
    "#define __forceinline__ inline\n#define __launch_bounds__(n)\n#define __align__(n)\n"
    "#define __int_as_float(n) __builtin_bit_cast(float, n)\n"
    "struct Size { int x, y, z; } place[2];\n#define blockIdx place[0]\n#define threadIdx place[1]\n";

int cuModuleLoadData(void **module, const char *text) {
    if (strstr(text, ".entry")) { *module = 0; return 0; }
    char built[] = "/tmp/fake-cuda-XXXXXX", command[99];
    close(mkstemp(built));
    snprintf(command, sizeof command, "g++ -shared -fPIC -x c++ - -o %s", built);
    FILE *compiler = popen(command, "w");
    fprintf(compiler, "%s%s", PRELUDE, text);
    *module = pclose(compiler) ? 0 : dlopen(built, RTLD_NOW);
    unlink(built);
    return *module ? 0 : BAD_IMAGE;
}
int cuModuleUnload(void *module) { return 0; }
int cuModuleGetFunction(Function **function, void *module, const char *name) {
    *function = calloc(1, sizeof **function);
    (*function)->name = strdup(name);
    if (module) (*function)->run = dlsym(module, name), (*function)->place = dlsym(module, "place");
    return 0;
}

static void gemm(void *packed, unsigned row, unsigned column) {
    struct { float *c, *a, *b; unsigned m, k, n; } *own = packed;
    if (row >= own->m || column >= own->n) return;
    float sum = 0;
    for (unsigned i = 0; i < own->k; i++) sum += own->a[row * own->k + i] * own->b[i * own->n + column];
    own->c[row * own->n + column] = sum;
}

#define EACH(at, size) \
    for (Size at = {0}; at.z < size.z; at.z++) for (at.y = 0; at.y < size.y; at.y++) \
        for (at.x = 0; at.x < size.x; at.x++)

static void run(Launch *launch) {
    Function *function = launch->function;
    if (!strcmp(function->name, "gate")) { enqueue(*(uint64_t *)launch->arguments[0]); return; }
    enqueue(KERNEL_NS);
    void *a[9] = {0};
    memcpy(a, launch->extra[1], *(size_t *)launch->extra[3]);
    EACH(block, launch->grid) EACH(thread, launch->block) {
        if (!function->run) {
            gemm(a, block.y * launch->block.y + thread.y, block.x * launch->block.x + thread.x);
            continue;
        }
        function->place[0] = block, function->place[1] = thread;
        function->run(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8]);
    }
}
int cuLaunchKernel(Function *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, unsigned shared, void *stream, void **arguments, void **extra) {
    host_ns += LAUNCH_NS;
    run(&(Launch){function, {gx, gy, gz}, {bx, by, bz}, shared, arguments, extra});
    return 0;
}

typedef struct { int count; Launch nodes[99]; } Graph;
int cuGraphCreate(Graph **graph, unsigned flags) { *graph = calloc(1, sizeof **graph); return 0; }
int cuGraphAddKernelNode(Launch **node, Graph *graph, void *after, size_t count, Launch *launch) {
    *(*node = &graph->nodes[graph->count++]) = *launch;
    return 0;
}
int cuGraphInstantiate_v2(Graph **instance, Graph *graph) { *instance = graph; return 0; }
int cuGraphExecKernelNodeSetParams(Graph *graph, Launch *node, Launch *launch) { *node = *launch; return 0; }
int cuGraphLaunch(Graph *graph, void *stream) {
    host_ns += LAUNCH_NS;
    for (int i = 0; i < graph->count; i++) run(&graph->nodes[i]);
    return 0;
}
int cuGraphDestroy(Graph *graph) { return 0; }
int cuGraphExecDestroy(Graph *graph) { return 0; }

int nvrtcVersion(int *major, int *minor) { *major = 12, *minor = 0; return 0; }
int nvrtcCreateProgram(char **program, const char *source) { *program = strdup(source); return 0; }
int nvrtcCompileProgram(char *program) { return 0; }
int nvrtcGetPTXSize(char *program, size_t *size) { *size = strlen(program) + 1; return 0; }
int nvrtcGetPTX(char *program, char *to) { strcpy(to, program); return 0; }
int nvrtcDestroyProgram(char **program) { free(*program); return 0; }
