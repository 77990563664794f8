// Key files as people save them, and those that must be refused.
#include "base/preshared_keys.hpp"
#include "keys/keys.hpp"
#include "unit/seeded.hpp"

namespace yonder::test {
namespace {

/// The keys as hex digits, in any letter case, with white space anywhere.
std::string typed_carelessly(const std::vector<std::vector<std::byte>>& keys, Seeded& random) {
  std::string text = random.coin() ? "\xef\xbb\xbf" : "";
  for (const std::vector<std::byte>& key : keys) {
    if (random.coin()) text += random.coin() ? " \r\n" : "\n";
    for (const std::byte byte : key) {
      for (const int shift : {4, 0}) {
        text += (random.coin() ? "0123456789abcdef" : "0123456789ABCDEF")[std::to_integer<int>(byte >> shift) & 15];
        if (random.below(16) == 0) text += random.coin() ? ' ' : '\t';
      }
    }
    if (&key != &keys.back() || random.coin()) text += random.coin() ? "\r\n" : "\n";
  }
  return text;
}

TEST(KeyFiles, GiveTheSameKeysHoweverTheyAreTyped) {
  Seeded random(21);
  for (int round = 0; round < 100; ++round) {
    std::vector<std::vector<std::byte>> keys(1 + random.below(PresharedKeys::most_keys));
    for (std::vector<std::byte>& key : keys) key = random.bytes(32);
    const SharedKeys loaded = PresharedKeys::load(MemoryFile(typed_carelessly(keys, random)).path);
    ASSERT_EQ(loaded->size(), keys.size());
    for (std::size_t i = 0; i < keys.size(); ++i) EXPECT_TRUE(std::ranges::equal((*loaded)[i], keys[i]));
  }
}

TEST(KeyFiles, MayBeInUtf16) {
  std::string little = "\xff\xfe";
  std::string big = "\xfe\xff";
  for (const char letter : first_key + "\r\n") {
    little += {letter, '\0'};
    big += {'\0', letter};
  }
  EXPECT_TRUE(PresharedKeys(little) == PresharedKeys(first_key));
  EXPECT_TRUE(PresharedKeys(big) == PresharedKeys(first_key));
}

void expect_unusable(const std::string& path, std::string_view cause) {
  SCOPED_TRACE(cause);
  Context context;
  const ConnectionOptions options{.key_file = path};
  for (const Error& error : {ending_of([&] { return context.listen(unpinned_address(), {.connection = options}); }),
                             ending_of(context.connect(unpinned_address(port_of(tcp_bound())), options))}) {
    expect_mentions(expect_error(error, Errc::invalid_argument).what(), cause);
    EXPECT_EQ(std::string_view(error.what()).find(first_key.substr(0, 8)), std::string::npos) << error.what();
  }
}

TEST(KeyFiles, ThatAreBadFailEachListenAndConnectWithTheCauseAndNoneOfTheKey) {
  alone([] {
    std::string too_many;
    for (std::size_t i = 0; i <= PresharedKeys::most_keys; ++i) too_many += first_key + '\n';
    for (const auto& [content, cause] : std::initializer_list<std::pair<std::string, const char*>>{
             {"", "it has no key"},
             {" \r\n\n", "it has no key"},
             {first_key.substr(1), "line 1 has 63 hex digits"},
             {first_key + first_key, "line 1 has 128 hex digits"},
             {first_key + "\n\n0x" + first_key, "line 3 has a character that is not a hex digit"},
             {first_key + '\0', "not a hex digit"},
             {too_many, "more than 16 keys"},
             {first_key + std::string(20'000, ' '), "too large"}}) {
      expect_unusable(MemoryFile(content).path, cause);
    }
    expect_unusable(MemoryFile(first_key, 0602).path, "writable by others (mode 602)");
    expect_unusable(MemoryFile(first_key, 0660).path, "writable by others (mode 660)");
    expect_unusable("/no/such.key", "'/no/such.key': No such file");
    expect_unusable("/", "not a regular file");
    expect_unusable(first_key, "its name looks like a key");
  });
}

TEST(KeyFiles, ComeFromTheOptionOrElseFromTheEnvironment) {
  alone([] {
    const MemoryFile named(first_key, 0644);
    const MemoryFile other(second_key);
    EXPECT_EQ(PresharedKeys::load({}), nullptr);
    must(setenv("YONDER_KEY_FILE", named.path.c_str(), 1), "setenv");
    EXPECT_TRUE(*PresharedKeys::load({}) == PresharedKeys(first_key));
    EXPECT_TRUE(*PresharedKeys::load(other.path) == PresharedKeys(second_key));
  });
}

}  // namespace
}  // namespace yonder::test
