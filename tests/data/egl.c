/* A stand-in for libEGL.so.1 on a machine with two NVIDIA cards, whose nodes are card0 and card1 in $EGL_NODES.
 *
 * It lists Mesa's entry for card0, then NVIDIA's for card1 and card0: an order that is not NVML's. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0x3000, EXTENSIONS = 0x3055, DRM_DEVICE_FILE = 0x3233, COUNT = 3 };

int eglGetError(void) { return SUCCESS; }

const char *eglQueryString(void *display, int name) {
    return !display && name == EXTENSIONS ? "EGL_EXT_device_base EGL_EXT_device_enumeration EGL_EXT_device_query" : NULL;
}

static unsigned query_devices(int most, uintptr_t *devices, int *count) {
    *count = devices && most < COUNT ? most : COUNT;
    for (int index = 0; devices && index < *count; index++) devices[index] = index + 1;
    return 1;
}

static const char *query_device_string(uintptr_t device, int name) {
    static char paths[COUNT][4096];
    if (name == EXTENSIONS) return device == 1 ? "EGL_EXT_device_drm" : "EGL_NV_device_cuda EGL_EXT_device_drm";
    if (name != DRM_DEVICE_FILE) return NULL;
    snprintf(paths[device - 1], sizeof *paths, "%s/card%d", getenv("EGL_NODES"), device == 2);
    return paths[device - 1];
}

/* As in the real library, the functions of extensions are not exported. */
void *eglGetProcAddress(const char *name) {
    if (!strcmp(name, "eglQueryDevicesEXT")) return query_devices;
    if (!strcmp(name, "eglQueryDeviceStringEXT")) return query_device_string;
    return NULL;
}
