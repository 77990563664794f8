// The client and the server as a program uses them. The tests of the two commands cover the rest.
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>

#include "support/checks.hpp"
#include "unit/seeded.hpp"
#include "yonder/ninep.hpp"

namespace yonder::ninep {
namespace {

class NinepLibrary : public testing::Test {
 protected:
  NinepLibrary() {
    if (mkdtemp(directory.data()) == nullptr) throw std::runtime_error("cannot make a scratch directory");
    server.emplace(context, directory, "127.0.0.1:0", ServerOptions{.allow_root = true});
    const ClientOptions small{.transport = {.message_size = 4096, .receive_depth = 4}, .max_entries = 3};
    client.emplace(context.run(Client::connect(context, server->address(), small)));
  }
  ~NinepLibrary() override { std::filesystem::remove_all(directory); }

  void store(const std::string& path, std::span<const std::byte> bytes) {
    File file = context.run(client->create(path));
    const std::size_t size = bytes.size();
    const File::Source source = [&](std::span<std::byte> room) {
      const std::size_t piece = std::min<std::size_t>(bytes.size(), 1 + random.below(room.size()));
      std::copy_n(bytes.begin(), piece, room.begin());
      bytes = bytes.subspan(piece);
      return piece;
    };
    EXPECT_EQ(context.run(file.write(source)), size);
    context.run(file.close());
  }

  std::string directory = std::filesystem::temp_directory_path() / "yonder-ninep-XXXXXX";
  Seeded random{3};
  Context context;
  std::optional<Server> server;
  std::optional<Client> client;
};

TEST_F(NinepLibrary, AnyRangeOfAFileReadsBackInOrder) {
  const std::vector<std::byte> bytes = random.bytes(60'000);
  store("file", bytes);
  File file = context.run(client->open("file"));
  for (int round = 0; round < 30; ++round) {
    const std::size_t offset = random.below(70'000);
    const std::uint64_t length = round % 5 == 0 ? UINT64_MAX : random.below(70'000);
    std::vector<std::byte> got;
    const File::Sink sink = [&](std::span<const std::byte> piece) {
      got.insert(got.end(), piece.begin(), piece.end());
    };
    const std::uint64_t size = context.run(file.read(sink, offset, length));
    const auto rest = std::span(bytes).subspan(std::min(offset, bytes.size()));
    ASSERT_EQ(size, std::min<std::uint64_t>(length, rest.size()));
    EXPECT_TRUE(std::equal(got.begin(), got.end(), rest.begin(), rest.begin() + static_cast<std::ptrdiff_t>(size)));
  }
}

TEST_F(NinepLibrary, ASinkThatThrowsEndsTheTransferAndNotTheConnection) {
  store("file", random.bytes(60'000));
  File file = context.run(client->open("file"));
  int pieces = 0;
  const File::Sink sink = [&](std::span<const std::byte> /*piece*/) {
    if (++pieces == 3) throw Error(Errc::limit_reached, "enough");
  };
  test::expect_error([&] { return context.run(file.read(sink)); }, Errc::limit_reached);
  EXPECT_EQ(pieces, 3);
  EXPECT_EQ(context.run(client->stat("file")).size, 60'000U);
}

TEST_F(NinepLibrary, AFileErrorHasItsErrnoAndAListingHasALimit) {
  const Error error = test::expect_error([&] { return context.run(client->stat("a/b")); }, Errc::system);
  EXPECT_EQ(error.native(), ENOENT);
  EXPECT_STREQ(error.what(), "a/b: No such file or directory");
  for (const char* name : {"a", "b", "c"}) context.run(client->make_directory(name));
  EXPECT_EQ(context.run(client->list("/")).size(), 3U);
  context.run(client->make_directory("d"));
  test::expect_error([&] { return context.run(client->list("/")); }, Errc::limit_reached);
}

TEST_F(NinepLibrary, AServerMayBeDestroyedUnderItsClientAndAFileMayOutliveTheClient) {
  File file = context.run(client->create("file"));
  client.reset();
  context.run(file.sync());
  server.reset();
  test::expect_error([&] { context.run(file.sync()); }, {Errc::closed, Errc::peer_lost});
}

TEST_F(NinepLibrary, RootHasToAskToServe) {
  const auto serve = [&] { const Server other(context, directory, "127.0.0.1:0"); };
  test::expect_error(serve, geteuid() == 0 ? Errc::invalid_argument : Errc::ok);
}

}  // namespace
}  // namespace yonder::ninep
