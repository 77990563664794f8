// The C interface: one end opens its memory, and the other reads it.
#include <stdio.h>
#include <stdlib.h>
#include <yonder/yonder.h>

static void check(yonder_errc code, const yonder_error* error) {
  if (code == YONDER_ERRC_OK) return;
  fprintf(stderr, "%s\n", error->message);
  exit(EXIT_FAILURE);
}

static void on_message(const yonder_completion* done, void* inbox) {
  check(done->error.code, &done->error);
  printf("the owner was told \"%.*s\"\n", (int)done->bytes, (const char*)yonder_buffer_data(inbox));
  yonder_buffer_release(inbox);
}

int main(void) {
  yonder_completion done;
  yonder_error* error = &done.error;
  yonder_manager* manager;
  check(yonder_manager_create(NULL, &manager, error), error);

  // The two ends could as well be two processes, or two hosts.
  char address[YONDER_ADDRESS_SIZE];
  check(yonder_listen(manager, "127.0.0.1:0", address, error), error);
  check(yonder_connect(manager, address, NULL, &done), error);
  const yonder_connection visitor = done.connection;
  check(yonder_accept(manager, NULL, &done), error);
  const yonder_connection owner = done.connection;

  // The owner opens its own memory, and sends the key.
  static char text[] = "hello from C";
  yonder_buffer* table;
  check(yonder_adopt(manager, text, sizeof text, &table, error), error);
  const yonder_slice all = {table, 0, sizeof text};
  check(yonder_grant_access(manager, owner, all, YONDER_ACCESS_READ, NULL, &done), error);
  yonder_grant* grant = done.grant;
  const yonder_remote granted = yonder_grant_remote(grant);
  char key[YONDER_ENCODED_REMOTE_SIZE];
  check(yonder_send_bytes(manager, owner, key, yonder_remote_encode(&granted, key), NULL, &done), error);

  // The visitor reads it.
  yonder_buffer* page;
  yonder_remote remote;
  check(yonder_allocate(manager, 4096, &page, error), error);
  check(yonder_receive(manager, visitor, (yonder_slice){page, 0, 4096}, NULL, &done), error);
  check(yonder_remote_decode(yonder_buffer_data(page), done.bytes, &remote, error), error);
  const yonder_call_options soon = {.size = sizeof soon, .timeout_ms = 10000};
  check(yonder_read(manager, visitor, (yonder_slice){page, 0, sizeof text}, &remote, 0, &soon, &done), error);
  printf("%s, over %s\n", (const char*)yonder_buffer_data(page), yonder_transport(manager, visitor));

  // With a callback, a call returns at once.
  yonder_buffer* inbox;
  check(yonder_allocate(manager, 64, &inbox, error), error);
  const yonder_call_options later = {.size = sizeof later, .callback = on_message, .user_data = inbox};
  check(yonder_receive(manager, owner, (yonder_slice){inbox, 0, 64}, &later, &done), error);
  check(yonder_send_bytes(manager, visitor, "thanks", 6, NULL, &done), error);
  check(yonder_close(manager, visitor, NULL, &done), error);

  check(yonder_revoke(grant, error), error);
  yonder_buffer_release(table);
  yonder_buffer_release(page);
  yonder_manager_destroy(manager);  // Returns after the last callback.
  return 0;
}
