#include "yonder/group.hpp"

#include <map>
#include <set>

#include "bindings.hpp"
#include "options.hpp"

namespace yonder::python {
namespace {

using namespace nb::literals;

/// Python's `_core.Store`. The loop runs no Python code, so a join uses this, and its caller goes between this and
/// the real store.
class StoreCopy final : public Store {
 public:
  using Entries = std::map<std::string, std::string>;

  void set(std::string_view key, std::string_view value) override {
    const std::lock_guard lock(mutex_);
    to_set_[std::string(key)] = value;
  }
  std::optional<std::string> get(std::string_view key) override {
    const std::lock_guard lock(mutex_);
    const auto found = known_.find(*wanted_.emplace(key).first);
    return found == known_.end() ? std::nullopt : std::optional(found->second);
  }

  /// Each key that has been set since the last call with its value, and each that has been asked for with None.
  nb::dict requests() {
    std::unique_lock lock(mutex_);
    const Entries to_set = std::exchange(to_set_, {});
    const std::set<std::string> wanted = std::exchange(wanted_, {});
    lock.unlock();
    nb::dict all;
    for (const std::string& key : wanted) all[key.c_str()] = nb::none();
    for (const auto& [key, value] : to_set) all[key.c_str()] = value;
    return all;
  }
  void answer(const std::string& key, const std::string& value) {
    const std::lock_guard lock(mutex_);
    known_[key] = value;
  }

 private:
  std::mutex mutex_;
  Entries to_set_;
  Entries known_;
  std::set<std::string> wanted_;
};

/// The input or the output of a collective: None, memory, a list of memory, or a tuple of memory and its parts'
/// sizes.
class Side {
 public:
  Side(nb::handle given, Use use, DataType type, std::size_t element) {
    const auto array_of = [&](const Pin& pin) {
      return Array(pin.bytes().data(), pin.bytes().size() / element, type);
    };
    if (given.is_none()) return;
    if (nb::isinstance<nb::list>(given)) {
      for (const nb::handle part : given) parts_.push_back(array_of(pins_.emplace_back(part, use)));
      const_parts_.assign(parts_.begin(), parts_.end());
      return;
    }
    const bool sized = nb::isinstance<nb::tuple>(given);
    if (sized) sizes_ = nb::cast<std::vector<std::size_t>>(given[1]);
    whole = array_of(pin_.emplace(sized ? nb::object(given[0]) : nb::borrow(given), use));
  }

  [[nodiscard]] Parts parts() const noexcept { return parts_.empty() ? Parts(whole, sizes_) : Parts(parts_); }
  [[nodiscard]] ConstParts const_parts() const noexcept {
    return parts_.empty() ? ConstParts(whole, sizes_) : ConstParts(const_parts_);
  }

  Array whole;

 private:
  std::optional<Pin> pin_;
  std::vector<Pin> pins_;
  std::vector<std::size_t> sizes_;
  std::vector<Array> parts_;
  std::vector<ConstArray> const_parts_;
};

/// As `_collectives.Kind`.
enum class GroupCall : std::uint8_t {
  barrier,
  broadcast,
  all_reduce,
  reduce,
  all_gather,
  reduce_scatter,
  gather,
  scatter,
  all_to_all,
  send,
  close,
};

std::chrono::milliseconds group_timeout(double seconds) {
  if (!(seconds > 0)) throw nb::value_error("a group's timeout must be above 0 seconds");
  return std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(std::min(seconds, 1e9)));
}

/// Python's `_core.Group`.
class Member {
 public:
  Member(Home home, Group group)
      : rank(group.rank()), size(group.size()), home_(std::move(home)), group_(std::move(group)) {}
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;
  ~Member() { destroy(); }

  /// Without an input, the output is that too.
  PendingJob call(int kind, int type, std::size_t element, nb::handle input, nb::handle output, int reduction,
                  int peer, std::int64_t tag) {
    const auto side = [&](nb::handle given, Use use) {
      return Side(given, use, static_cast<DataType>(type), element);
    };
    return make_job(home_.driver, nb::find(this),
                    [this, kind, in = side(input, Use::source), out = side(output, Use::destination),
                     in_place = input.is_none(), how = static_cast<Reduction>(reduction), peer, tag](Context&) {
                      switch (static_cast<GroupCall>(kind)) {
                        case GroupCall::barrier: return group().barrier();
                        case GroupCall::broadcast: return group().broadcast((in_place ? out : in).whole, peer);
                        case GroupCall::all_reduce:
                          return group().all_reduce((in_place ? out : in).whole, out.whole, how);
                        case GroupCall::reduce: return group().reduce((in_place ? out : in).whole, peer, how);
                        case GroupCall::all_gather: return group().all_gather(in.whole, out.parts());
                        case GroupCall::reduce_scatter:
                          return group().reduce_scatter(in.const_parts(), out.whole, how);
                        case GroupCall::gather: return group().gather(in.whole, out.parts(), peer);
                        case GroupCall::scatter: return group().scatter(in.const_parts(), out.whole, peer);
                        case GroupCall::all_to_all: return group().all_to_all(in.const_parts(), out.parts());
                        case GroupCall::send: return group().send(in.whole, peer, tag);
                        case GroupCall::close: break;
                      }
                      return group().close();
                    });
  }

  PendingJob receive(nb::handle into, int from, std::int64_t tag) {
    return make_job(
        home_.driver, nb::find(this),
        [this, pin = Pin(into, Use::destination), from, tag](Context&) {
          return group().receive(pin.bytes(), from, tag);
        },
        [](Group::Received got) -> nb::object { return nb::make_tuple(got.rank, got.size); });
  }

  PendingJob split(int color, int order) {
    return make_job(
        home_.driver, nb::find(this), [this, color, order](Context&) { return group().split(color, order); },
        [this](Group made) { return make_object<Member>(home_, std::move(made)); });
  }

  void set_timeout(double seconds) {
    call_in_loop(*home_.driver,
                 [this, timeout = group_timeout(seconds)](Context&) { group().set_timeout(timeout); });
  }

  nb::tuple statistics() {
    GroupStatistics all;
    call_in_loop(*home_.driver, [&](Context&) { all = group().statistics(); });
    return nb::make_tuple(all.collectives, all.steps, all.bytes_sent, all.bytes_received, all.staging_bytes,
                          all.shm_peers, all.verbs_peers, all.iwarp_peers);
  }

  void destroy() {
    if (!home_.driver->inherited()) call_in_loop(*home_.driver, [&](Context&) { group_ = {}; });
  }

  const int rank;
  const int size;

 private:
  Group& group() {
    if (!group_) throw Error(Errc::closed, "the group has been closed", Scope::connection);
    return group_;
  }

  Home home_;
  Group group_;
};

PendingJob join_group(const Home& home, std::optional<int> rank, std::optional<int> size, std::string meet,
                      nb::object store, std::string interface, std::optional<int> transport, double timeout,
                      const nb::dict& connection) {
  auto settings = std::make_unique<Settings>(connection, false);
  GroupOptions options{.rank = rank,
                       .size = size,
                       .store = store.is_none() ? nullptr : nb::cast<StoreCopy*>(store),
                       .timeout = group_timeout(timeout),
                       .connection = settings->options.connection};
  if (transport) options.transport = static_cast<Transport>(*transport);
  return make_job(
      home.driver, std::move(store),
      [options, settings = std::move(settings), meet = std::move(meet),
       interface = std::move(interface)](Context& context) mutable {
        options.meet = meet;
        options.interface = interface;
        return Group::join(context, options);
      },
      [home](Group made) { return make_object<Member>(home, std::move(made)); });
}

}  // namespace

void bind_group(nb::module_& module) {
  nb::class_<StoreCopy>(module, "Store")
      .def(nb::init())
      .def("requests", &StoreCopy::requests)
      .def("answer", &StoreCopy::answer);
  nb::class_<Member>(module, "Group")
      .def_ro("rank", &Member::rank)
      .def_ro("size", &Member::size)
      .def("call", &Member::call, "kind"_a, "type"_a, "element"_a, "input"_a.none(), "output"_a.none(),
           "reduction"_a, "peer"_a, "tag"_a)
      .def("receive", &Member::receive, "into"_a.none(), "source"_a, "tag"_a)
      .def("split", &Member::split)
      .def("set_timeout", &Member::set_timeout)
      .def("statistics", &Member::statistics)
      .def("destroy", &Member::destroy);
  module.def("join_group", join_group, "context"_a, "rank"_a.none(), "size"_a.none(), "meet"_a, "store"_a.none(),
             "interface"_a, "transport"_a.none(), "timeout"_a, "connection"_a);
}

}  // namespace yonder::python
