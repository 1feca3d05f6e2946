// A state of the automaton is a *group* of threads, each at a node of the expression's network. A
// thread that has passed a look-ahead carries a promise: a group of its own, which reads the same
// characters and must (or must not) match at the end. Each look-behind is one more group, run from
// the start of the text beside the main one.
//
// For a first match, the main group is *ranked*: its threads are in the order in which a
// backtracking engine would try them, and one that matches ends all those after it.
#include "regular/determinizer.hpp"

#include <optional>
#include <utility>

namespace constrain::regular {
namespace {

using Kind = Node::Kind;
using Numbers = std::vector<int32_t>;

constexpr size_t kMostLookBehinds = 30;  // Each takes one bit of a 32-bit context.

class Determinizer {
 public:
  Determinizer(const Expressions& expressions, const Network& network, Matches matches,
               Effort& effort, int64_t max_states)
      : network_(network),
        nodes_(network.nodes),
        matches_(matches),
        effort_(effort),
        classes_(expressions, network, effort),
        draft_{classes_.alphabet, max_states},
        last_visit_(nodes_.size()) {
    if (network.behinds.size() > kMostLookBehinds) throw LimitError("too many look-behinds");
    promises_.number({});
    groups_.number({});
    groups_.number({kNothing});
    find_endless_loops();
  }

  Dfa run() {
    const auto start = [&](int32_t entry, uint32_t context, bool ranked) {
      return close({{entry, kNoPromises}}, context, ranked);
    };
    state_of(
        kAtStart,
        [&](size_t index, uint32_t context) {
          return start(network_.behinds[index], context, false);
        },
        [&](uint32_t context) { return start(network_.entries[0], context, is_ranked()); });
    for (int32_t state = 0; state < states_.size(); ++state) expand(state);
    return Dfa(draft_, effort_.spent());
  }

 private:
  struct Thread {
    int32_t node, promises;

    bool operator==(Thread other) const { return node == other.node && promises == other.promises; }
    bool operator<(Thread other) const {
      return pair_of(node, promises) < pair_of(other.node, other.promises);
    }
  };
  using Threads = std::vector<Thread>;

  static constexpr int32_t kEnd = 0;  // The network's first node.
  // In place of a node: a ranked thread that matched before the end of the text. If it keeps its
  // promises, no later one counts.
  static constexpr int32_t kPassed = -2;
  static constexpr int32_t kNoPromises = 0, kBroken = -1;
  static constexpr int32_t kNever = 0, kAlways = 1;  // Groups that match no text, and every text.
  // A context has this bit, and above it one for each look-behind that matches.
  static constexpr uint32_t kAtStart = 1;

  bool is_ranked() const { return matches_ == Matches::kFirst; }
  const Numbers& classes_of(int32_t node) const { return classes_.of_set[nodes_[node].number]; }
  Threads threads_of(int32_t group) const {
    const List list = groups_[group];
    Threads threads;
    for (size_t index = 0; index < list.size(); index += 2)
      threads.push_back({list[index], list[index + 1]});
    return threads;
  }

  // A loop over any character at the very end, as of `a.*`, matches whatever follows. That settles
  // a look-ahead early, and keeps a search from following further matches after its first.
  void find_endless_loops() {
    is_endless_.resize(nodes_.size());
    for (size_t at = 0; at < nodes_.size(); ++at) {
      const Node& loop = nodes_[at];
      if (loop.kind != Kind::kSplit || loop.next == kNothing || loop.number == kNothing) continue;
      const Node& body = nodes_[loop.next];
      is_endless_[at] = body.kind == Kind::kCharacter && body.next == static_cast<int32_t>(at) &&
                        classes_of(loop.next).size() + 1 == classes_.alphabet.size() &&
                        (loop.number == kEnd || is_endless_[loop.number]);
    }
  }

  // Adds the promise that `group` matches, or does not. Returns false if it is already broken.
  static bool promise(Numbers& list, int32_t group, bool negated) {
    if (group <= kAlways) return (group == kAlways) != negated;
    list.push_back(2 * group + negated);
    return true;
  }

  // The group of threads that `waiting` reaches without reading a character.
  int32_t close(Threads waiting, uint32_t context, bool ranked = false) {
    // Threads without promises, which are nearly all, are marked in a table. Look-aheads are closed
    // in nested calls, but have nodes of their own, all but the end.
    const int64_t visit = ++visits_;
    std::optional<PairMap> visited;
    bool has_end = false;
    const auto is_new = [&](Thread one) {
      if (one.promises == kNoPromises && one.node > kEnd)
        return std::exchange(last_visit_[one.node], visit) != visit;
      if (one.promises == kNoPromises && one.node == kEnd) return !std::exchange(has_end, true);
      return (visited ? *visited : visited.emplace()).add(one.node, one.promises);
    };
    Threads resting;
    resting.reserve(2 * waiting.size() + 4);
    std::reverse(waiting.begin(), waiting.end());
    while (!waiting.empty()) {
      const auto [at, promises] = waiting.back();
      waiting.pop_back();
      if (at == kNothing || !is_new({at, promises})) continue;
      effort_.spend(promises == kNoPromises ? 1 : 4);
      const Node& node = nodes_[std::max(at, kEnd)];
      if (node.kind == Kind::kCharacter || node.kind == Kind::kEnd) {
        resting.push_back({at, promises});
        if (ranked && at == kEnd && promises == kNoPromises) break;
      } else if (node.kind == Kind::kSplit) {
        if (is_endless_[at] && promises == kNoPromises && !ranked) return kAlways;
        waiting.push_back({node.number, promises}), waiting.push_back({node.next, promises});
      } else if (node.kind == Kind::kAhead || node.kind == Kind::kNotAhead) {
        Numbers list(promises_[promises].begin(), promises_[promises].end());
        effort_.spend(4 + list.size());
        const int32_t group = close({{node.number, kNoPromises}}, context);
        if (!promise(list, group, node.kind == Kind::kNotAhead)) continue;
        sort_unique(list);
        waiting.push_back({node.next, promises_.number(list)});
      } else if ((context >> node.number & 1) != (node.kind == Kind::kNotBehind)) {
        waiting.push_back({node.next, promises});
      }
    }
    effort_.spend(4 + resting.size());
    if (!ranked) drop_outdone(resting), std::sort(resting.begin(), resting.end());
    flat_.clear();
    for (const Thread one : resting) flat_.push_back(one.node), flat_.push_back(one.promises);
    return groups_.number(flat_);
  }

  // Among the threads without promises.
  void drop_outdone(Threads& threads) {
    const auto has_promises = [](Thread one) { return one.promises != kNoPromises; };
    const auto plain = std::partition(threads.begin(), threads.end(), has_promises);
    flat_.clear();
    for (auto one = plain; one != threads.end(); ++one) flat_.push_back(one->node);
    network_.copies.drop_outdone(flat_);
    threads.erase(plain, threads.end());
    for (const int32_t node : flat_) threads.push_back({node, kNoPromises});
  }

  int32_t advance_promises(int32_t promises, uint32_t column, uint32_t context) {
    if (promises == kNoPromises) return promises;
    effort_.spend(4 + promises_[promises].size());
    Numbers list;
    for (size_t index = 0; index < promises_[promises].size(); ++index) {
      const int32_t entry = promises_[promises][index];
      if (!promise(list, advance(entry / 2, column, context), entry % 2)) return kBroken;
    }
    sort_unique(list);
    return promises_.number(list);
  }

  // The group after a character, from those of its threads that read it.
  int32_t move(const Threads& readers, uint32_t column, uint32_t context, bool ranked) {
    Threads moved;
    moved.reserve(2 * readers.size());
    for (const Thread one : readers) {
      const int32_t promises = advance_promises(one.promises, column, context);
      if (one.node <= kEnd && promises == kNoPromises) break;
      if (promises != kBroken)
        moved.push_back({one.node <= kEnd ? kPassed : nodes_[one.node].next, promises});
    }
    return moved.empty() ? kNever : close(std::move(moved), context, ranked);
  }

  // For the group of a look-around.
  int32_t advance(int32_t group, uint32_t column, uint32_t context) {
    if (group <= kAlways) return group;
    Threads readers = threads_of(group);
    effort_.spend(readers.size() / 2 + 1);
    const auto stops = [&](Thread one) {
      return one.node == kEnd ||
             !std::binary_search(classes_of(one.node).begin(), classes_of(one.node).end(), column);
    };
    readers.erase(std::remove_if(readers.begin(), readers.end(), stops), readers.end());
    return move(readers, column, context, false);
  }

  // Most threads of the main group read few classes, so they are dealt out to those.
  void expand(int32_t state) {
    const size_t behinds = network_.behinds.size();
    const int32_t main = states_[state][behinds];
    if (matches_ == Matches::kShortest && draft_.accepting[state]) return;
    readers_.resize(classes_.alphabet.size());
    for (Threads& own : readers_) own.clear();
    for (const Thread one : main == kAlways ? Threads() : threads_of(main)) {
      if (one.node > kEnd) {
        effort_.spend(classes_of(one.node).size() / 4);
        for (const int32_t column : classes_of(one.node)) readers_[column].push_back(one);
      } else if (is_ranked()) {
        for (Threads& own : readers_) own.push_back(one);
      }
    }
    // Without look-arounds, classes that the same threads read lead to the same state. Most have
    // only the threads that read any character, so the class with the fewest is the one to compare.
    const bool looks_around = behinds > 0 || promises_.size() > 1;
    uint32_t fewest = 0;
    for (uint32_t column = 1; column < readers_.size(); ++column) {
      if (readers_[column].empty() && main != kAlways) continue;
      if (fewest && !looks_around && readers_[column] == readers_[fewest]) {
        draft_.next(state, column) = draft_.next(state, fewest);
        continue;
      }
      if (!fewest || readers_[column].size() <= readers_[fewest].size()) fewest = column;
      const int32_t target = state_of(
          0,
          [&](size_t index, uint32_t context) {
            return advance(states_[state][index], column, context);
          },
          [&](uint32_t context) {
            return main == kAlways ? main : move(readers_[column], column, context, is_ranked());
          });
      draft_.next(state, column) = target;
    }
  }

  bool matches_at_end(int32_t group) {
    if (group == kAlways) return true;
    const List threads = groups_[group];
    effort_.spend(threads.size() / 32);
    for (size_t index = 0; index < threads.size(); index += 2) {
      if (threads[index] > kEnd) continue;
      const List promises = promises_[threads[index + 1]];
      effort_.spend(promises.size() / 2);
      const auto kept = [&](int32_t entry) { return matches_at_end(entry / 2) != entry % 2; };
      if (std::all_of(promises.begin(), promises.end(), kept)) return threads[index] != kPassed;
    }
    return false;
  }

  // Inner look-behinds come first, so each group finds the context bits that it reads.
  template <typename BehindGroup, typename MainGroup>
  int32_t state_of(uint32_t context, BehindGroup behind_group, MainGroup main_group) {
    effort_.spend(network_.behinds.size());
    Numbers groups;
    for (size_t index = 0; index < network_.behinds.size(); ++index) {
      groups.push_back(behind_group(index, context));
      context |= uint32_t{matches_at_end(groups.back())} << (index + 1);
    }
    int32_t main = main_group(context);
    if (main == kNever && states_.size() > 0) return kDead;
    // A shortest text ends at its match, so all matches are one state.
    if (matches_ == Matches::kShortest && matches_at_end(main)) main = kAlways;
    groups.push_back(main);
    const int32_t state = states_.number(groups);
    if (static_cast<size_t>(state) == draft_.accepting.size())
      draft_.add_state(matches_at_end(main));
    return state;
  }

  const Network& network_;
  const std::vector<Node>& nodes_;
  const Matches matches_;
  Effort& effort_;  // Groups grow with the expression, so counting the states would not be enough.
  const Classes classes_;
  RawDfa draft_;
  std::vector<bool> is_endless_;
  Lists promises_;  // Of 2 * group + negated.
  Lists groups_;    // Of node, promises, node, promises, ...
  Lists states_;    // Of groups: one for each look-behind, then the main one.
  std::vector<int64_t> last_visit_;
  int64_t visits_ = 0;
  std::vector<Threads> readers_;  // For each class.
  Numbers flat_;
};

}  // namespace

Dfa determinize(const Expressions& expressions, int32_t body, Matches matches, const char* subject,
                int64_t max_states) {
  Effort effort(subject, max_states);
  Network network;
  if (!network.add(expressions, body, times(max_states, 4))) effort.fail();
  effort.spend(4 * network.nodes.size());
  return Determinizer(expressions, network, matches, effort, max_states).run();
}

}  // namespace constrain::regular
