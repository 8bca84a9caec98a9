/* A stand-in for libnvidia-ml.so.1, with the structures and error codes of nvml.h.
 *
 * The file that $NVML_CARDS names is read at every call. It has a line for each card:
 *
 *   NAME|TOTAL_MIB|RESERVED_MIB|USED_MIB|SLICES|FAULTS
 *
 * With SLICES above 0 the card is in MIG mode, and the name and the figures are each slice's.
 * FAULTS are words such as memory=3, which make that query fail with that code. The queries are
 * handle, uuid, name, memory, pci and mig, and on any line init and count. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS, UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND = 6, INSUFFICIENT_SIZE };
enum { VERSION_MISMATCH = 25, MOST_SLICES = 7 };

typedef struct { char name[96], faults[96]; unsigned long long total, reserved, used; unsigned slices; } Card;
typedef struct { unsigned version; unsigned long long total, reserved, free, used; } Memory;
typedef struct { char legacy_id[16]; unsigned domain, bus, device, device_id, subsystem_id; char id[32]; } Pci;

/* A handle is 256 times the card's position from 1, plus the slice's from 1. */
typedef uintptr_t Handle;
static unsigned card_of(Handle handle) { return handle / 256 - 1; }
static unsigned slice_of(Handle handle) { return handle % 256; }

static int users;

static int read_card(unsigned index, Card *card) {
    FILE *file = fopen(getenv("NVML_CARDS"), "r");
    char line[256];
    int found = 0;
    for (unsigned at = 0; !found && fgets(line, sizeof line, file); at++) found = at == index;
    fclose(file);
    memset(card, 0, sizeof *card);
    return found && sscanf(line, "%95[^|]|%llu|%llu|%llu|%u|%95[^\n]", card->name, &card->total, &card->reserved,
                           &card->used, &card->slices, card->faults) >= 5;
}

static int fault(const Card *card, const char *query) {
    const char *word = strstr(card->faults, query);
    return word ? atoi(word + strlen(query) + 1) : SUCCESS;
}

static int fault_of_any(const char *query) {
    Card card;
    for (unsigned index = 0; read_card(index, &card); index++)
        if (fault(&card, query)) return fault(&card, query);
    return SUCCESS;
}

static int ask(Handle handle, const char *query, Card *card) {
    if (!users) return UNINITIALIZED;
    return read_card(card_of(handle), card) ? fault(card, query) : INVALID_ARGUMENT;
}

static int copy(char *buffer, unsigned size, const char *text) {
    return (unsigned)snprintf(buffer, size, "%s", text) < size ? SUCCESS : INSUFFICIENT_SIZE;
}

int nvmlInit_v2(void) {
    int error = fault_of_any("init");
    if (!error) users++;
    return error;
}

int nvmlShutdown(void) {
    if (!users) return UNINITIALIZED;
    users--;
    return SUCCESS;
}

int nvmlSystemGetDriverVersion(char *buffer, unsigned size) { return copy(buffer, size, "570.133.20"); }

/* The count includes the cards that are lost or hidden. */
int nvmlDeviceGetCount_v2(unsigned *count) {
    Card card;
    for (*count = 0; read_card(*count, &card);) ++*count;
    return users ? fault_of_any("count") : UNINITIALIZED;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle *handle) {
    Card card;
    *handle = (index + 1) * 256;
    return ask(*handle, "handle", &card);
}

int nvmlDeviceGetMigMode(Handle handle, unsigned *current, unsigned *pending) {
    Card card;
    int error = ask(handle, "mig", &card);
    *current = *pending = 1;
    return error ? error : card.slices ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetMaxMigDeviceCount(Handle handle, unsigned *count) {
    Card card;
    int error = ask(handle, "handle", &card);
    *count = card.slices ? MOST_SLICES : 0;
    return error;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Handle handle, unsigned index, Handle *slice) {
    Card card;
    int error = ask(handle, "handle", &card);
    *slice = handle + index + 1;
    return error ? error : !card.slices ? NOT_SUPPORTED : index < card.slices ? SUCCESS : NOT_FOUND;
}

int nvmlDeviceGetUUID(Handle handle, char *buffer, unsigned size) {
    Card card;
    char uuid[48];
    int error = ask(handle, "uuid", &card);
    sprintf(uuid, "%s-%07u%u-d268-c3f3-1b07-005d5ae1dc3f", slice_of(handle) ? "MIG" : "GPU", slice_of(handle),
            card_of(handle));
    return error ? error : copy(buffer, size, uuid);
}

int nvmlDeviceGetName(Handle handle, char *buffer, unsigned size) {
    Card card;
    int error = ask(handle, "name", &card);
    return error ? error : copy(buffer, size, card.name);
}

int nvmlDeviceGetMemoryInfo_v2(Handle handle, Memory *memory) {
    Card card;
    int error = ask(handle, "memory", &card);
    if (error) return error;
    if (memory->version != (sizeof *memory | 2 << 24)) return VERSION_MISMATCH;
    /* Only a privileged caller is told of a sliced card as a whole. */
    if (card.slices && !slice_of(handle)) return NO_PERMISSION;
    memory->total = card.total << 20;
    memory->reserved = card.reserved << 20;
    memory->used = card.used << 20;
    memory->free = memory->total - memory->reserved - memory->used;
    return SUCCESS;
}

int nvmlDeviceGetPciInfo_v3(Handle handle, Pci *pci) {
    Card card;
    int error = ask(handle, "pci", &card);
    *pci = (Pci){.bus = 0x1A + 0x10 * card_of(handle), .device_id = 0x27B810DE};
    sprintf(pci->id, "00000000:%02X:00.0", pci->bus);
    return error;
}
