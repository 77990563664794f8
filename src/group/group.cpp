// The calls of Group. They only make an operation, which does nothing until it is started.
#include "yonder/group.hpp"

#include "group/arguments.hpp"
#include "group/joining.hpp"
#include "tasks/task_work.hpp"

namespace yonder {
namespace {

using group::Arguments;
using CollectiveKind = group::Call::Kind;

template <class Fill>
Operation<> make_collective(const std::shared_ptr<group::State>& state, CollectiveKind kind, Fill fill) {
  auto request = std::make_unique<group::CollectiveRequest>(state);
  try {
    Arguments arguments(request->collective, state->roster, kind);
    fill(arguments);
  } catch (const Error& error) {
    request->refusal = error.prefixed(request->collective.call.name());
  }
  return state->loop.operation<void>(std::move(request));
}

}  // namespace

Group::~Group() {
  if (state_) state_->dissolve();
}

const std::shared_ptr<group::State>& Group::live() const {
  if (!state_) throw Error(Errc::invalid_state, "the Group is empty or was moved from");
  if (state_->origin.inherited())
    throw Error(Errc::invalid_state, "the Group belongs to the process that forked this one");
  return state_;
}

Operation<Group> Group::join(Context& context, const GroupOptions& options) {
  return tasks::operation_of(detail::Loop(context), "joining a group", group::join(context, options));
}

int Group::rank() const { return static_cast<int>(live()->roster.rank()); }
int Group::size() const { return static_cast<int>(live()->roster.size()); }

Operation<> Group::barrier() {
  return make_collective(live(), CollectiveKind::barrier, [](Arguments&) {});
}

Operation<> Group::broadcast(Array data, int root) {
  return make_collective(live(), CollectiveKind::broadcast, [&](Arguments& arguments) {
    arguments.root(root);
    arguments.input(data);
    arguments.output(data);
    arguments.finish_whole();
  });
}

Operation<> Group::all_reduce(Array data, Reduction reduction) { return all_reduce(data, data, reduction); }

Operation<> Group::all_reduce(ConstArray input, Array output, Reduction reduction) {
  return make_collective(live(), CollectiveKind::all_reduce, [&](Arguments& arguments) {
    arguments.input(input);
    arguments.output(output);
    arguments.reduction(reduction);
    arguments.finish_whole();
  });
}

Operation<> Group::reduce(Array data, int root, Reduction reduction) {
  return make_collective(live(), CollectiveKind::reduce, [&](Arguments& arguments) {
    arguments.root(root);
    arguments.input(data);
    arguments.output(data);
    arguments.reduction(reduction);
    arguments.finish_whole();
  });
}

Operation<> Group::all_gather(ConstArray input, Parts output) {
  return make_collective(live(), CollectiveKind::all_gather, [&](Arguments& arguments) {
    arguments.input(input);
    arguments.outputs(output);
    arguments.finish_gathering();
  });
}

Operation<> Group::reduce_scatter(ConstParts input, Array output, Reduction reduction) {
  return make_collective(live(), CollectiveKind::reduce_scatter, [&](Arguments& arguments) {
    arguments.inputs(input);
    arguments.output(output);
    arguments.reduction(reduction);
    arguments.finish_scattering();
  });
}

Operation<> Group::gather(ConstArray input, Parts output, int root) {
  return make_collective(live(), CollectiveKind::gather, [&](Arguments& arguments) {
    arguments.input(input);
    if (!arguments.root(root)) return;
    arguments.outputs(output);
    arguments.finish_gathering();
  });
}

Operation<> Group::scatter(ConstParts input, Array output, int root) {
  return make_collective(live(), CollectiveKind::scatter, [&](Arguments& arguments) {
    arguments.output(output);
    if (!arguments.root(root)) return;
    arguments.inputs(input);
    arguments.finish_scattering();
  });
}

Operation<> Group::all_to_all(ConstParts input, Parts output) {
  return make_collective(live(), CollectiveKind::all_to_all, [&](Arguments& arguments) {
    arguments.inputs(input);
    arguments.outputs(output);
    arguments.finish_all_to_all();
  });
}

Operation<> Group::send(ConstArray data, int to, std::int64_t tag) {
  auto request = std::make_unique<group::SendRequest>(live());
  try {
    request->data = group::checked_bytes(data);
    request->to = group::checked_rank(to, state_->roster);
    request->tag = tag;
  } catch (const Error& error) {
    request->refusal = error.prefixed("send");
  }
  return state_->loop.operation<void>(std::move(request));
}

Operation<Group::Received> Group::receive(Array data, int from, std::int64_t tag) {
  auto request = std::make_unique<group::ReceiveRequest>(live());
  try {
    request->room = group::checked_room(data);
    if (from != any_rank) request->from = group::checked_rank(from, state_->roster);
    request->tag = tag;
  } catch (const Error& error) {
    request->refusal = error.prefixed("receive");
  }
  return state_->loop.operation<Received>(std::move(request));
}

Operation<Group> Group::split(int color, int order) {
  return tasks::operation_of(live()->loop, "split of a group", group::split(state_, color, order));
}

Operation<> Group::close() {
  return tasks::operation_of(live()->loop, "close of a group", group::State::close(state_));
}

void Group::set_timeout(std::chrono::milliseconds timeout) {
  live()->settings.timeout = group::checked_timeout(timeout);
}

GroupStatistics Group::statistics() const { return live()->statistics(); }

}  // namespace yonder
