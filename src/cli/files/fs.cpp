#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/exposure.hpp"
#include "cli/files/job.hpp"
#include "cli/interrupt.hpp"
#include "cli/output.hpp"
#include "cli/status.hpp"

namespace yonder::cli::files {
namespace {

Task<> print_file(Job& job, std::string path) {
  ninep::File file = co_await job.client.open(std::move(path));
  const ninep::File::Sink print = [](std::span<const std::byte> bytes) {
    write_whole(STDOUT_FILENO, bytes, "cannot write to standard output");
  };
  co_await file.read(print);
}

Task<> make_directories(Job& job, std::string path) {
  const std::uint32_t permissions = job.permissions(ACCESSPERMS);
  if (!job.options.recursive) co_return co_await job.client.make_directory(path, permissions);
  for (std::size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    const auto present = co_await job.find(path.substr(0, end), ninep::Links::follow);
    if (!present || !S_ISDIR(present->mode)) co_await job.ensure_directory(path.substr(0, end), permissions);
  }
}

Task<> remove_tree(Job& job, std::string path) {
  const std::vector<ninep::Entry> entries = co_await job.entries(path);
  const Job::ForIndex remove_entry = [&](std::size_t index) {
    std::string inner = joined(path, entries[index].name);
    return entries[index].type == DT_DIR ? remove_tree(job, std::move(inner)) : job.client.remove(std::move(inner));
  };
  co_await job.for_each_entry(entries, remove_entry);
  co_await job.client.remove(path);
}

Task<> remove_path(Job& job, std::string path) {
  if (base_name(path).empty()) fail_on_file(path + " is the root, or ends in . or ..", EINVAL);
  const ninep::Attributes attributes = co_await job.client.stat(path, ninep::Links::keep);
  if (job.options.recursive && S_ISDIR(attributes.mode)) co_return co_await remove_tree(job, path);
  co_await job.client.remove(path);
}

Task<> move_path(Job& job, std::string source, std::string destination) {
  const std::string place = co_await job.landing_place(source, std::move(destination));
  co_await job.client.rename(source, place);
}

/// The tasks that the command line asks for. None has started.
std::vector<Task<>> plan_actions(Job& job) {
  std::vector<std::string> paths = job.options.paths;
  std::vector<Task<>> tasks;
  const auto each_path = [&](Task<> (*action)(Job&, std::string)) {
    if (paths.empty()) paths.emplace_back(".");
    for (const std::string& path : paths) tasks.push_back(action(job, path));
  };
  const auto from_to = [&](Task<> (*action)(Job&, std::string, std::string)) {
    tasks.push_back(action(job, paths.front(), paths.size() > 1 ? paths.back() : "."));
  };
  switch (*job.options.action) {
    case Action::ls: each_path(list_path); break;
    case Action::stat: each_path(stat_path); break;
    case Action::cat: each_path(print_file); break;
    case Action::mkdir: each_path(make_directories); break;
    case Action::rm: each_path(remove_path); break;
    case Action::get: from_to(get_path); break;
    case Action::put: from_to(put_path); break;
    case Action::mv: from_to(move_path); break;
  }
  return tasks;
}

Task<> perform(Job& job) {
  std::vector<Task<>> tasks = plan_actions(job);
  for (Task<>& task : tasks) co_await job.attempt(std::move(task));
}

/// A server may take it badly if its client leaves while clunks are in flight.
Task<> take_leave(ninep::Client& client) {
  try {
    co_await client.close();
  } catch (const Error&) {
    // The work is done, so this changes nothing for the user.
  }
}

Task<> perform_then_stop(Context& context, Job& job, std::optional<std::exception_ptr>& outcome) {
  try {
    co_await perform(job);
    outcome = nullptr;
  } catch (...) {
    outcome = std::current_exception();
  }
  context.stop();
}

/// Ctrl-C does not destroy the task, but lets it see the interruption, and remove its unfinished copies.
void perform_to_the_end(Context& context, Job& job) {
  std::optional<std::exception_ptr> outcome;
  context.spawn(perform_then_stop(context, job, outcome));
  while (!outcome) context.run();
  if (*outcome) std::rethrow_exception(*outcome);
}

}  // namespace

int run_fs(const FsOptions& options) {
  Context context(command_domain());
  const StopOnInterrupt stop(context);
  return fail_if_interrupted([&] {
    ninep::Client client = context.run(
        ninep::Client::connect(context, options.address->to_string(), options.client, options.export_name));
    Job job(client, options);
    options.action == Action::put ? perform_to_the_end(context, job) : context.run(perform(job));
    context.run(take_leave(client));
    return job.failed() ? exit_failed : exit_done;
  });
}

}  // namespace yonder::cli::files
