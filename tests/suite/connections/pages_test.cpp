// Lists of equal pages, and what the errors of any list say.
#include <numeric>
#include <random>

#include "support/parts.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(PageLists, Pair, with_each_memory(on_every_transport()));

TEST_P(PageLists, MoveEachPageToItsPlaceAndTheNoticeComesLast) {
  static constexpr std::size_t size = 1000;
  static constexpr std::size_t count = 600;
  std::vector<std::uint64_t> in_order(count);
  for (std::size_t i = 0; i < count; ++i) in_order[i] = i * size;
  // The last ones follow each other on both sides.
  std::vector<std::uint64_t> shuffled = in_order;
  std::shuffle(shuffled.begin(), shuffled.end() - 50, std::minstd_rand(1));
  run(
      [&](End& server) {
        const Buffer table = server.zeros(count * size);
        server.offer(table);
        const Message notice = server.peer.receive().wait();
        EXPECT_TRUE(notice.is_notice() && notice.text() == "placed");
        const Buffer source = server.pattern(count * size, 1);
        for (std::size_t i = 0; i < count; ++i)
          ASSERT_TRUE(
              std::ranges::equal(table.slice(shuffled[i], size).bytes(), source.slice(i * size, size).bytes()));
      },
      [&](End& client) {
        const Remote table = client.offered();
        const Pages pages{size, in_order, shuffled};
        const Buffer source = client.pattern(count * size, 1);
        client.peer.write_pages(source, table, pages, std::as_bytes(std::span(std::string_view("placed")))).wait();
        const Buffer copy = client.zeros(count * size);
        client.peer.read_pages(copy, table, pages).wait();
        EXPECT_TRUE(has_pattern(copy.bytes(), 1));
        expect_success(client.peer.write_pages(source, table, {}));
      });
}

TEST_P(PageLists, AndOtherListsNameTheIndexOfABadItemAndStartNothing) {
  run([](End& server) { server.offer(server.pattern(4 * page, 1)); },
      [](End& client) {
        const Remote table = client.offered();
        const Buffer local = client.zeros(4 * page);
        Connection& peer = client.peer;
        const auto expect_refused = [](Operation<> list, std::string_view part) {
          const Error error = ending_of(std::move(list));
          expect_harmless(error, Errc::invalid_argument);
          expect_mentions(error.what(), part);
        };
        const std::array<std::uint64_t, 3> good{0, page, std::uint64_t{3} * page};
        for (const std::uint64_t offset : {std::uint64_t{3} * page + 1, ~std::uint64_t{0}}) {
          const std::array<std::uint64_t, 3> bad{0, page, offset};
          expect_refused(peer.read_pages(local, table, {page, good, bad}), "at index 2");
          expect_refused(peer.write_pages(local, table, {page, bad, good}), "at index 2");
        }
        expect_refused(peer.read_pages(local, table, {page, good, std::span(good).first(2)}),
                       "3 local offsets but 2");
        expect_refused(peer.read_pages(local, table, {0, good, good}), "size of a page is 0");
        const std::array<Range, 3> ranges{{{local, table}, {Buffer(), table}, {local, table.slice(0, 8)}}};
        expect_refused(peer.read(ranges), "at index 2");
        expect_refused(peer.batch().read(local, table).write(local, table.slice(0, 8)).post(), "at index 1");
        const Domain other;
        expect_refused(peer.send(std::array{local, other.allocate(8)}), "at index 1");
        EXPECT_EQ(std::string_view(ending_of(peer.read(local, table.slice(0, 8))).what()).find("index"),
                  std::string::npos);
        EXPECT_TRUE(is_zero(local.bytes()));
      });
}

}  // namespace
}  // namespace yonder::test
