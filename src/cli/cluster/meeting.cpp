#include "cli/cluster/meeting.hpp"

#include <algorithm>

namespace yonder::cli::cluster {

using std::chrono::ceil;
using std::chrono::milliseconds;

Meeting::Meeting(Rank rank, Rank ranks, std::chrono::nanoseconds timeout)
    : meeting_(context_, {rank, ranks}, ceil<milliseconds>(timeout),
               {.keepalive = std::max(ceil<milliseconds>(timeout), milliseconds(500))}) {}

void Meeting::host(const Address& address, const std::string& agenda,
                   const std::function<void(std::string_view)>& listening) {
  listening(meeting_.listen(address));
  run(meeting_.host(agenda));
}

void Meeting::join(const Address& address, const std::string& agenda) {
  run(meeting_.join([&] { return std::vector{address}; }, agenda));
}

void Meeting::check() {
  while (context_.poll()) {
  }
  throw_if_interrupted();
  if (meeting_.failure()) throw SharedFailure(meeting_.failure()->what());
}

Note Meeting::receive(Rank from, Note::Kind kind, std::size_t numbers, const Idle& idle) {
  for (check(); idle && !meeting_.has_note(from); check()) idle(descriptor());
  return run(meeting_.receive(from, kind, numbers));
}

Note Meeting::exchange(Note mine, const Idle& idle) {
  mine.kind = Note::Kind::exchange;
  const auto part_of = [&](Rank from) {
    Note note = receive(from, mine.kind, mine.numbers.size(), idle);
    note.texts.resize(mine.texts.size());
    return note;
  };
  if (rank() != 0) {
    send(0, mine);
    return part_of(0);
  }
  std::vector<Note> rows{mine};
  for (Rank from = 1; from < ranks(); ++from) rows.push_back(part_of(from));
  const auto column = [&](Rank to) {
    Note note{mine.kind};
    for (const Note& row : rows) {
      if (!mine.numbers.empty()) note.numbers.push_back(row.numbers[to]);
      if (!mine.texts.empty()) note.texts.push_back(row.texts[to]);
    }
    return note;
  };
  for (Rank to = 1; to < ranks(); ++to) send(to, column(to));
  check();
  return column(0);
}

bool Meeting::abandon(const std::string& cause) {
  try {
    return context_.run(meeting_.abandon({Errc::flushed, cause}));
  } catch (const Error&) {
    return true;  // Ctrl-C has cut the wait short, and reaches the others too.
  }
}

}  // namespace yonder::cli::cluster
