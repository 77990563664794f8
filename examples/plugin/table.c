// A worker's plugin that looks a key up in the target's hash table. However many buckets it has to read, the
// initiator pays one round trip.
#include "table.h"

#include <stdlib.h>
#include <yonder/offload/plugin.h>

/// A client's `data`.
struct table {
  uint64_t region;
  uint64_t offset;
  uint64_t buckets;
  uint64_t look_ups;
  uint64_t probes;
};

/// A request, from one read to the next.
struct search {
  const yonder_host* host;
  yonder_call* request;
  uint64_t key;
  uint64_t probes;
  struct table_bucket bucket;
};

static uint64_t get_number(const void* bytes, int index) {
  uint64_t number = 0;
  for (int i = 0; i < 8; ++i) number = number << 8 | ((const unsigned char*)bytes)[8 * index + i];
  return number;
}

static void put_number(void* bytes, int index, uint64_t number) {
  for (int i = 0; i < 8; ++i) ((unsigned char*)bytes)[8 * index + i] = (unsigned char)(number >> (56 - 8 * i));
}

static void on_bucket(void* argument, yonder_status status);

static yonder_status read_bucket(struct search* search) {
  struct table* table = search->request->client->data;
  const uint64_t index = (table_home(search->key, table->buckets) + search->probes++) % table->buckets;
  const yonder_step step = {.kind = YONDER_READ,
                            .key = table->region,
                            .offset = table->offset + index * sizeof(search->bucket),
                            .size = sizeof(search->bucket),
                            .result = &search->bucket};
  ++table->probes;
  return search->host->access(search->request->client, &step, 1, on_bucket, search);
}

/// Reads that end at once go round the loop. One that is pending comes back here as a callback.
static void on_bucket(void* argument, yonder_status status) {
  struct search* search = argument;
  while (status == YONDER_OK && search->bucket.key != search->key) {
    const int exhausted = search->bucket.key == 0 || search->probes == TABLE_MAX_PROBES;
    status = exhausted ? YONDER_NOT_FOUND : read_bucket(search);
  }
  if (status == YONDER_PENDING) return;
  search->host->finish(search->request, status, search->bucket.value,
                       status == YONDER_OK ? sizeof(search->bucket.value) : 0);
  free(search);
}

static yonder_status check_request(const yonder_call* request) {
  if (request->operation != TABLE_LOOK_UP) return YONDER_UNKNOWN_OPERATION;
  if (request->size != 8) return YONDER_BAD_LENGTH;
  return request->client->data == NULL || get_number(request->body, 0) == 0 ? YONDER_NOT_FOUND : YONDER_OK;
}

static void on_request(void* state, yonder_call* request) {
  const yonder_host* host = state;
  const yonder_status status = check_request(request);
  struct search* search = status == YONDER_OK ? malloc(sizeof(*search)) : NULL;
  if (search == NULL) {
    host->finish(request, status == YONDER_OK ? YONDER_WORKER_FAILED : status, NULL, 0);
    return;
  }
  *search = (struct search){.host = host, .request = request, .key = get_number(request->body, 0)};
  ++((struct table*)request->client->data)->look_ups;
  on_bucket(search, read_bucket(search));
}

static yonder_status attach(const yonder_host* host, const yonder_call* command) {
  if (command->size != 24) return YONDER_BAD_LENGTH;
  const yonder_step whole = {.kind = YONDER_READ,
                             .key = get_number(command->body, 0),
                             .offset = get_number(command->body, 1),
                             .size = get_number(command->body, 2)};
  const uint64_t buckets = whole.size / sizeof(struct table_bucket);
  const yonder_status status = buckets == 0 ? YONDER_BAD_LENGTH : host->check(command->client, &whole);
  if (status != YONDER_OK) return status;
  if (command->client->data == NULL) command->client->data = malloc(sizeof(struct table));
  if (command->client->data == NULL) return YONDER_WORKER_FAILED;
  *(struct table*)command->client->data =
      (struct table){.region = whole.key, .offset = whole.offset, .buckets = buckets};
  return YONDER_OK;
}

static void on_command(void* state, yonder_call* command) {
  const yonder_host* host = state;
  yonder_status status = YONDER_UNKNOWN_OPERATION;
  if (command->operation == TABLE_ATTACH) status = attach(host, command);
  if (command->operation == TABLE_REPORT) status = command->client->data != NULL ? YONDER_OK : YONDER_NOT_FOUND;
  host->notify(command, status, status == YONDER_OK ? command->client->data : NULL);
}

static size_t on_pack(void* state, const void* notification, void* bytes, size_t room) {
  const struct table* table = notification;
  (void)state;
  if (table == NULL) return 0;
  if (room >= 16) {
    put_number(bytes, 0, table->look_ups);
    put_number(bytes, 1, table->probes);
  }
  return 16;
}

/// The host is all the state that this plugin needs.
static yonder_status on_open(const yonder_host* host, void** state) {
  *state = (void*)host;
  return YONDER_OK;
}

static void on_release(void* state, yonder_client* client) {
  (void)state;
  free(client->data);
}

uint32_t yonder_plugin_version(void) { return YONDER_PLUGIN_VERSION; }

const yonder_plugin* yonder_plugin_interface(void) {
  static const yonder_plugin plugin = {.size = sizeof(plugin),
                                       .name = "table",
                                       .open = on_open,
                                       .command = on_command,
                                       .request = on_request,
                                       .pack = on_pack,
                                       .release = on_release};
  return &plugin;
}
