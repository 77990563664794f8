// The C interface. examples/from_c.c uses it from C.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <yonder/offload/plugin.h>  // Its names must not clash.
#include <yonder/yonder.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <future>
#include <yonder/remote.hpp>

namespace {

#define EXPECT_OK(call) EXPECT_EQ(call, YONDER_ERRC_OK) << done.error.message
#define EXPECT_FAILS(call, expected, text)                                           \
  do {                                                                               \
    EXPECT_EQ(call, expected);                                                       \
    EXPECT_EQ(done.error.code, expected);                                            \
    EXPECT_NE(std::strstr(done.error.message, text), nullptr) << done.error.message; \
  } while (false)

template <class Options>
Options sized() {
  Options options{};
  options.size = sizeof(options);
  return options;
}

/// What one callback is given.
struct Later {
  Later() {
    options.user_data = this;
    options.callback = [](const yonder_completion* completion, void* self) {
      static_cast<Later*>(self)->promise.set_value(*completion);
    };
  }
  yonder_completion get() { return promise.get_future().get(); }

  yonder_call_options options = sized<yonder_call_options>();
  std::promise<yonder_completion> promise;
};

class CInterface : public testing::TestWithParam<const char*> {
 protected:
  void start(const yonder_manager_options* options = nullptr) {
    EXPECT_OK(yonder_manager_create(options, &manager, &done.error));
    option_text.assign(option_text.size(), '?');
    EXPECT_OK(yonder_listen(manager, (GetParam() + std::string("://127.0.0.1:0")).c_str(), address, &done.error));
    EXPECT_OK(yonder_allocate(manager, 64, &buffer, &done.error));
    EXPECT_OK(yonder_connect(manager, address, nullptr, &done));
    near = done.connection;
    if (options != nullptr && options->on_accept != nullptr) return;
    EXPECT_OK(yonder_accept(manager, nullptr, &done));
    far = done.connection;
  }
  void TearDown() override {
    yonder_manager_destroy(manager);
    yonder_buffer_release(buffer);
  }
  [[nodiscard]] char* data() const { return static_cast<char*>(yonder_buffer_data(buffer)); }

  std::string option_text;  ///< Overwritten as soon as the manager has been made.
  yonder_manager* manager = nullptr;
  yonder_buffer* buffer = nullptr;
  yonder_connection near = 0;
  yonder_connection far = 0;
  char address[YONDER_ADDRESS_SIZE] = "";
  yonder_completion done{};
};

TEST_P(CInterface, AKeyFileCoversListenersAndConnections) {
  const int file = memfd_create("key", MFD_CLOEXEC);
  option_text = "/proc/self/fd/" + std::to_string(file);
  ASSERT_EQ(fchmod(file, 0600), 0);
  ASSERT_EQ(write(file, std::string(64, 'a').c_str(), 64), 64);
  auto options = sized<yonder_manager_options>();
  options.key_file = option_text.c_str();
  start(&options);
  EXPECT_TRUE(yonder_authenticated(manager, near));
  EXPECT_EQ(yonder_encrypted(manager, far), GetParam() == std::string("iwarp"));
  close(file);
  EXPECT_FAILS(yonder_connect(manager, address, nullptr, &done), YONDER_ERRC_INVALID_ARGUMENT, "the key file");
}

TEST_P(CInterface, TransfersActAtTheirOffsets) {
  start();
  EXPECT_FALSE(yonder_authenticated(manager, near) || yonder_encrypted(manager, near));
  EXPECT_STREQ(yonder_transport(manager, near), GetParam());
  std::array<std::uint64_t, 4> words{9, 9, 5, 0};
  yonder_buffer* adopted = nullptr;
  EXPECT_OK(yonder_adopt(manager, words.data(), sizeof(words), &adopted, &done.error));
  EXPECT_OK(yonder_grant_access(manager, far, {adopted, 8, 24},
                                YONDER_ACCESS_READ | YONDER_ACCESS_WRITE | YONDER_ACCESS_ATOMIC, nullptr, &done));
  yonder_buffer_release(adopted);
  yonder_grant* grant = done.grant;
  const yonder_remote remote = yonder_grant_remote(grant);

  EXPECT_OK(yonder_fetch_add(manager, near, &remote, 8, 2, nullptr, &done));
  EXPECT_EQ(done.value, 5U);
  EXPECT_OK(yonder_compare_swap(manager, near, &remote, 8, 7, 70, nullptr, &done));
  EXPECT_EQ(done.value, 7U);
  EXPECT_OK(yonder_read(manager, near, {buffer, 3, 8}, &remote, 8, nullptr, &done));
  EXPECT_OK(yonder_write(manager, near, {buffer, 3, 8}, &remote, 16, nullptr, &done));
  EXPECT_EQ(done.bytes, 8U);

  EXPECT_OK(yonder_revoke(grant, &done.error));
  EXPECT_EQ(words, (std::array<std::uint64_t, 4>{9, 9, 70, 70}));
  EXPECT_FAILS(yonder_read(manager, near, {buffer, 0, 8}, &remote, 0, nullptr, &done), YONDER_ERRC_REMOTE_ACCESS,
               "");
  EXPECT_TRUE(done.error.outcome_unknown);
}

TEST_P(CInterface, ACallbackIsCalledOnceOrNever) {
  start();
  Later received;
  Later refused;
  Later left;
  EXPECT_OK(yonder_receive(manager, far, {buffer, 0, 8}, &received.options, &done));
  std::strcpy(data() + 32, "hello");
  EXPECT_OK(yonder_send(manager, near, {buffer, 32, 6}, nullptr, nullptr));
  EXPECT_EQ(received.get().bytes, 6U);
  EXPECT_STREQ(data(), "hello");

  EXPECT_FAILS(yonder_receive(manager, far, {buffer, 60, 8}, &refused.options, &done), YONDER_ERRC_INVALID_ARGUMENT,
               "leave a buffer of 64 bytes");
  EXPECT_OK(yonder_accept(manager, &left.options, &done));
  yonder_manager_destroy(std::exchange(manager, nullptr));
  EXPECT_EQ(left.get().error.code, YONDER_ERRC_CANCELLED);
  EXPECT_EQ(refused.promise.get_future().wait_for(std::chrono::seconds(0)), std::future_status::timeout);
}

TEST_P(CInterface, ACallbackOnTheLoopMayRevokeButNotBlock) {
  start();
  struct Shared {
    yonder_manager* manager;
    std::promise<std::pair<yonder_errc, yonder_errc>> codes{};
  } shared{manager};
  auto options = sized<yonder_call_options>();
  options.user_data = &shared;
  options.callback = [](const yonder_completion* completion, void* user_data) {
    auto& own = *static_cast<Shared*>(user_data);
    own.codes.set_value({yonder_revoke(completion->grant, nullptr), yonder_accept(own.manager, nullptr, nullptr)});
  };
  EXPECT_OK(yonder_grant_access(manager, far, {buffer, 0, 8}, YONDER_ACCESS_READ, &options, &done));
  EXPECT_EQ(shared.codes.get_future().get(), std::pair(YONDER_ERRC_OK, YONDER_ERRC_INVALID_STATE));
}

TEST_P(CInterface, ATimeoutOfAReceiveLosesNothing) {
  start();
  auto brief = sized<yonder_call_options>();
  brief.timeout_ms = 1;
  EXPECT_FAILS(yonder_receive(manager, far, {buffer, 0, 8}, &brief, &done), YONDER_ERRC_TIMED_OUT, "timed out");
  EXPECT_OK(yonder_send_bytes(manager, near, nullptr, 0, nullptr, &done));
  EXPECT_OK(yonder_receive(manager, far, {buffer, 0, 8}, nullptr, &done));
  EXPECT_STREQ(done.error.message, "");
}

TEST_P(CInterface, TheManagerTellsOfArrivalsAndEnds) {
  struct Seen {
    std::promise<yonder_connection> accepted;
    std::promise<std::pair<yonder_connection, yonder_errc>> ended;
  } seen;
  auto options = sized<yonder_manager_options>();
  options.workers = 1;
  options.max_message_size = 10;
  options.user_data = &seen;
  options.on_accept = [](yonder_connection id, void* own) { static_cast<Seen*>(own)->accepted.set_value(id); };
  options.on_disconnect = [](yonder_connection id, const yonder_error* cause, void* own) {
    static_cast<Seen*>(own)->ended.set_value({id, cause->code});
  };
  start(&options);
  far = seen.accepted.get_future().get();
  EXPECT_FAILS(yonder_send(manager, near, {buffer, 0, 11}, nullptr, &done), YONDER_ERRC_MESSAGE_TOO_LARGE, "of 10");
  EXPECT_OK(yonder_close(manager, near, nullptr, &done));
  EXPECT_EQ(seen.ended.get_future().get(), std::pair(far, YONDER_ERRC_CLOSED));
  EXPECT_EQ(yonder_transport(manager, near), nullptr);
  EXPECT_OK(yonder_stop_listening(manager, address, &done.error));
  EXPECT_FAILS(yonder_connect(manager, address, nullptr, &done), YONDER_ERRC_REFUSED, "");
  yonder_manager_destroy(std::exchange(manager, nullptr));
}

TEST_P(CInterface, BadArgumentsAreErrors) {
  start();
  constexpr yonder_errc invalid = YONDER_ERRC_INVALID_ARGUMENT;
  const yonder_remote remote = yonder_remote_make(4096, 16, 1);
  EXPECT_FAILS(yonder_accept(nullptr, nullptr, &done), invalid, "the manager is a null pointer");
  EXPECT_FAILS(yonder_connect(manager, nullptr, nullptr, &done), invalid, "the address is a null pointer");
  EXPECT_FAILS(yonder_send(manager, near, {}, nullptr, &done), invalid, "buffer is a null pointer");
  EXPECT_FAILS(yonder_send(manager, 0, {buffer, 0, 1}, nullptr, &done), invalid, "");
  EXPECT_FAILS(yonder_send_bytes(manager, near, nullptr, 1, nullptr, &done), invalid, "null pointer");
  EXPECT_FAILS(yonder_read(manager, near, {buffer, 0, 8}, nullptr, 0, nullptr, &done), invalid, "null pointer");
  EXPECT_FAILS(yonder_read(manager, near, {buffer, 0, 8}, &remote, 9, nullptr, &done), invalid, "remote range");
  EXPECT_FAILS(yonder_grant_access(manager, near, {buffer, 0, 8}, 256, nullptr, &done), invalid, "YONDER_ACCESS_");
  EXPECT_EQ(yonder_grant_access(manager, near, {buffer, 0, 8}, YONDER_ACCESS_READ, nullptr, nullptr), invalid);
  EXPECT_FAILS(yonder_listen(manager, std::string(2000, '[').c_str(), nullptr, &done.error), invalid, "");
  EXPECT_LT(strnlen(done.error.message, sizeof(done.error.message)), sizeof(done.error.message));
  EXPECT_OK(yonder_send(manager, near, {buffer, 0, 0}, nullptr, &done));
}

INSTANTIATE_TEST_SUITE_P(, CInterface, testing::Values("shm", "iwarp"));

TEST(COptions, ALaterHeadersFieldsMustBeZero) {
  struct {
    yonder_manager_options known;
    std::uint64_t later;
  } options{};
  yonder_completion done{};
  yonder_manager* manager = nullptr;
  EXPECT_FAILS(yonder_manager_create(&options.known, &manager, &done.error), YONDER_ERRC_INVALID_ARGUMENT,
               "sizeof(yonder_manager_options)");
  options.known.size = sizeof(options);
  options.later = 1;
  EXPECT_FAILS(yonder_manager_create(&options.known, &manager, &done.error), YONDER_ERRC_UNSUPPORTED, "lacks");
  options.later = 0;
  EXPECT_OK(yonder_manager_create(&options.known, &manager, &done.error));
  yonder_manager_destroy(manager);
}

TEST(COptions, ASocketFileIsOpenToOtherUsersOnlyOnRequest) {
  namespace fs = std::filesystem;
  std::string folder = fs::temp_directory_path() / "yonder-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  const std::string path = folder + "/socket";
  for (const bool exposed : {false, true}) {
    auto options = sized<yonder_manager_options>();
    options.expose_pool_to_other_users = exposed;
    yonder_completion done{};
    yonder_manager* manager = nullptr;
    EXPECT_OK(yonder_manager_create(&options, &manager, &done.error));
    EXPECT_OK(yonder_listen(manager, ("shm://" + path).c_str(), nullptr, &done.error));
    EXPECT_EQ((fs::status(path).permissions() & fs::perms::others_write) != fs::perms::none, exposed);
    yonder_manager_destroy(manager);
  }
  fs::remove_all(folder);
}

TEST(CRemote, HasTheEncodingOfTheClass) {
  const yonder_remote made = yonder_remote_make(4096, 16, 7);
  std::array<std::byte, YONDER_ENCODED_REMOTE_SIZE> bytes{};
  const std::size_t size = yonder_remote_encode(&made, bytes.data());
  EXPECT_EQ(yonder::Remote::decode(std::span(bytes).first(size)), yonder::Remote(4096, 16, 7));

  yonder_completion done{};
  yonder_remote decoded;
  EXPECT_OK(yonder_remote_decode(bytes.data(), size, &decoded, &done.error));
  EXPECT_EQ(std::tuple(yonder_remote_address(&decoded), yonder_remote_size(&decoded), yonder_remote_key(&decoded)),
            std::tuple(4096U, 16U, 7U));
  EXPECT_FAILS(yonder_remote_decode(bytes.data(), size - 1, &decoded, &done.error), YONDER_ERRC_INVALID_ARGUMENT,
               "not an encoded Remote");
}

}  // namespace
