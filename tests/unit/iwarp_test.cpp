#include <gtest/gtest.h>

#include "soft/iwarp/encoder.hpp"
#include "soft/iwarp/mpa.hpp"
#include "unit/recorder.hpp"
#include "unit/seeded.hpp"

namespace yonder::soft::iwarp {
namespace {

using Frames = std::vector<Recorder::Frame>;

/// Every verb, every padding, and a payload long enough to be placed directly.
Frames assorted_frames() {
  Seeded random(2);
  Frames frames;
  const auto add = [&](Verb verb, std::uint32_t length) {
    Segment segment{verb, random.coin(), length, 0, 0, random.below(1 << 30)};
    (is_tagged(verb) ? segment.key : segment.sequence) = random.below(1 << 30);
    frames.push_back({segment, random.bytes(length)});
  };
  for (std::uint32_t length = 0; length < 11; ++length) add(length % 2 == 0 ? Verb::send : Verb::write, length);
  add(Verb::read_request, ReadRequest::size);
  add(Verb::read_response, 16'401);
  add(Verb::atomic_request, AtomicRequest::size);
  add(Verb::atomic_response, AtomicResponse::size);
  add(Verb::immediate, Immediate::size);
  add(Verb::immediate_solicited, Immediate::size);
  add(Verb::terminate, 4);
  return frames;
}

std::vector<std::byte> stream_of(Frames frames, bool crc) {
  Encoder encoder(crc);
  for (auto& [segment, payload] : frames) {
    if (payload.size() > 6) {
      encoder.refer(segment, payload.data(), {});
    } else {
      copy_bytes(encoder.stage(segment), payload.data(), payload.size());
      encoder.seal(segment);
    }
  }
  return encoder.take_unsent();
}

std::vector<std::byte> from_hex(std::string_view text) {
  std::vector<std::byte> bytes;
  for (std::size_t i = 0; i < text.size(); i += 2) {
    bytes.push_back(static_cast<std::byte>(std::stoi(std::string(text.substr(i, 2)), nullptr, 16)));
  }
  return bytes;
}

TEST(IwarpStream, DecodesTheSameWhenCutAtEveryByte) {
  const Frames frames = assorted_frames();
  for (const bool crc : {false, true}) {
    const std::vector<std::byte> stream = stream_of(frames, crc);
    Recorder recorder(crc);
    for (std::size_t cut = 0; cut < stream.size(); ++cut) {
      recorder.feed(Bytes(stream).first(cut));
      recorder.feed(Bytes(stream).subspan(cut));
      ASSERT_EQ(recorder.frames.size(), frames.size()) << "cut at " << cut << ", CRC " << crc;
      for (std::size_t i = 0; i < frames.size(); ++i) {
        ASSERT_TRUE(recorder.frames[i].segment == frames[i].segment &&
                    as_text(recorder.frames[i].payload) == as_text(frames[i].payload))
            << "cut at " << cut << ", CRC " << crc;
      }
      recorder.frames.clear();
    }
    for (const std::byte& byte : stream) recorder.feed({&byte, 1});
    EXPECT_TRUE(recorder.frames == frames);
  }
}

TEST(IwarpStream, ShowsEachSmallFrameOnlyOnceItIsWholeAndNeverOneThatNeedsACheck) {
  Frames frames = assorted_frames();
  std::erase_if(frames, [](const auto& frame) { return frame.payload.size() > 100; });
  for (const bool crc : {false, true}) {
    Recorder unused(crc);
    Decoder decoder(unused, crc);
    Frames taken;
    for (const std::byte byte : stream_of(frames, crc)) {
      ASSERT_EQ(decoder.awaits_small_frame(), !crc);
      decoder.space()[1][0] = byte;
      decoder.received(1);
      const auto frame = decoder.peek();
      if (!frame) continue;
      EXPECT_FALSE(decoder.awaits_small_frame());
      taken.push_back({frame->segment, {frame->payload.begin(), frame->payload.end()}});
      decoder.skip(*frame);
    }
    EXPECT_TRUE(taken == (crc ? Frames() : frames));
  }
}

TEST(IwarpStream, WithCrcGivesNothingOfAFrameWithAFlippedBit) {
  const std::vector<std::byte> good = stream_of({assorted_frames().at(9)}, true);
  for (std::size_t bit = 16; bit < 8 * good.size(); ++bit) {
    std::vector<std::byte> stream = good;
    stream[bit / 8] ^= static_cast<std::byte>(1 << bit % 8);
    Recorder recorder(true);
    recorder.feed(stream);
    EXPECT_TRUE(recorder.fault == Fault::bad_crc && recorder.frames.empty()) << "bit " << bit;
  }
}

TEST(IwarpStream, HasTheStandardLayoutAndCrc) {
  EXPECT_EQ(crc32c(as_bytes("123456789")), 0xe306'9283);
  const Frames write{{{Verb::write, true, 1, 0x01020304, 0, 0x1122334455667788}, {std::byte{0xab}}}};
  EXPECT_EQ(stream_of(write, false), from_hex("000fc140010203041122334455667788ab00000000000000"));
}

TEST(IwarpEncoder, KeepsFramesInsideTcpSegments) {
  Encoder encoder(false);
  encoder.set_segment_size(1448);
  const Segment small{Verb::send, true, 100};
  encoder.stage(small);
  encoder.seal(small);
  EXPECT_EQ(encoder.room(Verb::write), 1448 - 124 - 20);
}

TEST(IwarpEncoder, LetsAKeyEndOnceItsPayloadHasLeftAndNotBefore) {
  std::array<std::byte, 100> payload{};
  std::atomic<std::uint64_t> first_key = 1;
  std::atomic<std::uint64_t> second_key = 2;
  const Segment segment{.verb = Verb::read_response, .length = payload.size()};
  Encoder encoder(false);
  encoder.refer(segment, payload.data(), {&first_key, 1});
  encoder.refer(segment, payload.data(), {&second_key, 2});
  first_key = 0;
  encoder.consume(header_size(segment.verb) + payload.size() - 1);
  EXPECT_FALSE(encoder.intact());
  encoder.consume(1);
  EXPECT_TRUE(encoder.intact());
  second_key = 0;
  EXPECT_FALSE(encoder.intact());
}

TEST(IwarpTerminate, KeepsItsFaultAndCulprit) {
  const Segment culprit{Verb::write, true, 9, 77, 0, 4096};
  for (auto fault = static_cast<int>(Fault::bad_key); fault <= static_cast<int>(Fault::unknown); ++fault) {
    std::array<std::byte, Terminate::longest> body{};
    const std::size_t size = Terminate{static_cast<Fault>(fault), culprit}.encode(body.data());
    const Terminate decoded = Terminate::decode({body.data(), size});
    EXPECT_EQ(static_cast<int>(decoded.fault), fault);
    EXPECT_TRUE(decoded.culprit == culprit);
  }
}

TEST(IwarpTerminate, IsUnderstoodWithSiwsSwappedFields) {
  EXPECT_EQ(Terminate::decode(from_hex("02020000")).fault, Fault::bad_crc);
  EXPECT_EQ(Terminate::decode(from_hex("11000300")).fault, Fault::bad_key);
  EXPECT_EQ(Terminate::decode(from_hex("21020300")).fault, Fault::no_receive);
}

TEST(IwarpAtomics, HonourTheirMasks) {
  const AtomicRequest add{.operand = 0x0000'0001'0000'0001, .operand_mask = 0x8000'0000'8000'0000};
  EXPECT_EQ(add.apply(0x0000'0005'ffff'ffff), 0x0000'0006'0000'0000U);
  const AtomicRequest swap{AtomicRequest::compare_swap, 0, 0, 0, 0xaabb, 0xff00, 0x0034, 0x00ff};
  EXPECT_EQ(swap.apply(0x1234), 0xaa34U);
  EXPECT_EQ(swap.apply(0x1235), 0x1235U);
}

TEST(MpaHandshake, SurvivesEncodingAndGivesBothSidesTheSameTerms) {
  Seeded random(3);
  for (int round = 0; round < 200; ++round) {
    const std::uint32_t ours = random.below(129);
    const std::uint32_t theirs = random.below(129);
    const StartFrame request = make_request(random.coin(), ours, random.bytes(random.below(57)));
    const StartFrame reply = make_reply(request, random.coin(), theirs, random.bytes(random.below(57)));
    for (const StartFrame& frame : {request, reply}) {
      const std::vector<std::byte> bytes = frame.encode();
      for (std::size_t size = 0; size <= bytes.size(); ++size) {
        const std::size_t missing = StartFrame::missing({bytes.data(), size}, frame.reply);
        ASSERT_TRUE(size + missing <= bytes.size() && (missing == 0) == (size == bytes.size()));
      }
      ASSERT_TRUE(StartFrame::decode(bytes, frame.reply) == frame);
    }
    const Terms initiator = settle(request, reply, true, ours);
    const Terms responder = settle(request, reply, false, theirs);
    ASSERT_TRUE(initiator.crc == responder.crc && initiator.reads_out <= responder.reads_in &&
                responder.reads_out <= initiator.reads_in);
  }
}

}  // namespace
}  // namespace yonder::soft::iwarp
