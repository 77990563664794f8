#include "c/boundary.hpp"

using namespace yonder::c;

namespace yonder::c {
namespace {

/// Zero leaves the default.
template <class Field, class Value>
void set_unless_zero(Field& field, Value value) noexcept {
  if (value != 0) field = Field(value);
}

ManagerConfig config_of(const yonder_manager_options& options) {
  ManagerConfig config;
  set_unless_zero(config.threads, options.threads);
  config.workers = options.workers;
  config.free_when_disconnected = options.free_when_disconnected;
  config.domain.expose_pool_to_other_users = options.expose_pool_to_other_users;
  if (options.statistics_prefix != nullptr) {
    config.domain.statistics_socket = true;
    config.domain.statistics_prefix = options.statistics_prefix;
  }

  ConnectionOptions& connection = config.connection;
  connection.mode = options.plain ? Mode::plain : Mode::managed;
  set_unless_zero(connection.send_depth, options.send_depth);
  set_unless_zero(connection.receive_depth, options.receive_depth);
  set_unless_zero(connection.receive_size, options.receive_size);
  set_unless_zero(connection.list_length, options.list_length);
  set_unless_zero(connection.max_message_size, options.max_message_size);
  set_unless_zero(connection.connect_timeout, options.connect_timeout_ms);
  set_unless_zero(connection.keepalive, options.keepalive_ms);
  if (options.keepalive_ms < 0) connection.keepalive = {};
  connection.reserved_port = options.reserved_port;
  connection.survive_deadlines = options.survive_deadlines;
  if (options.key_file != nullptr) {
    if (*options.key_file == '\0') throw Error(Errc::invalid_argument, "the option key_file is an empty string");
    connection.key_file = options.key_file;
  }

  if (options.on_accept != nullptr) {
    config.on_accept = [options](ConnectionId id) {
      options.on_accept(static_cast<yonder_connection>(id), options.user_data);
    };
  }
  if (options.on_disconnect != nullptr) {
    config.on_change = [options](const ConnectionInfo& info) {
      if (info.status != ConnectionInfo::Status::ended) return;
      yonder_error cause;
      report(info.cause.value_or(Error(Errc::closed, {})), &cause);
      options.on_disconnect(static_cast<yonder_connection>(info.id), &cause, options.user_data);
    };
  }
  return config;
}

}  // namespace
}  // namespace yonder::c

yonder_errc yonder_manager_create(const yonder_manager_options* options, yonder_manager** manager,
                                  yonder_error* error) {
  return guarded(error, [&] {
    *required(manager, "the place for the manager") = nullptr;
    constexpr std::size_t first_size = offsetof(yonder_manager_options, user_data) + sizeof(void*);
    const yonder_manager_options given = options_of(options, first_size, "yonder_manager_options");
    const yonder::ManagerConfig config = config_of(given);
    yonder::ListenOptions listening{.connection = config.connection, .shared_receives = given.shared_receives};
    listening.connection.key_file = {};  // The text is the caller's. The manager's copy stands in.
    set_unless_zero(listening.backlog, given.backlog);
    *manager = new yonder_manager{listening, yonder::ConnectionManager(config)};
  });
}

void yonder_manager_destroy(yonder_manager* manager) { delete manager; }

yonder_errc yonder_listen(yonder_manager* manager, const char* address, char* bound, yonder_error* error) {
  return guarded(error, [&] {
    const yonder::ConnectionManager& owner = manager_of(manager);
    const std::string real = owner.listen(required(address, "the address"), manager->listening);
    if (bound != nullptr) bound[real.copy(bound, YONDER_ADDRESS_SIZE - 1)] = '\0';
  });
}

yonder_errc yonder_stop_listening(yonder_manager* manager, const char* bound, yonder_error* error) {
  return guarded(error, [&] { manager_of(manager).stop_listening(required(bound, "the address")); });
}

const char* yonder_transport(yonder_manager* manager, yonder_connection connection) {
  const char* name = nullptr;
  // The names are literals.
  guarded(nullptr,
          [&] { name = to_string(manager_of(manager).info(yonder::ConnectionId{connection}).transport).data(); });
  return name;
}

bool yonder_authenticated(yonder_manager* manager, yonder_connection connection) {
  bool answer = false;
  guarded(nullptr, [&] { answer = manager_of(manager).info(yonder::ConnectionId{connection}).authenticated; });
  return answer;
}

bool yonder_encrypted(yonder_manager* manager, yonder_connection connection) {
  bool answer = false;
  guarded(nullptr, [&] { answer = manager_of(manager).info(yonder::ConnectionId{connection}).encrypted; });
  return answer;
}
