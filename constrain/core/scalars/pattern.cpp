// The pattern becomes a program of instructions, as in Thompson's construction, and a state of the
// automaton is a group of threads in it. A thread that has passed a look-ahead carries a promise:
// a group of its own, which reads the same characters and must (or must not) match at the end.
// Each look-behind is one more group, run from the start of the text beside the main one.
//
// For a first match, the main group is *ranked*: its threads are in the order in which a
// backtracking engine would try them, and one that matches ends all those after it.
#include "scalars/pattern.hpp"

#include <map>
#include <unordered_map>
#include <unordered_set>
#include <utility>

namespace constrain {
namespace {

using Kind = PatternNode::Kind;
using Numbers = std::vector<int32_t>;

constexpr size_t kMaxLookBehinds = 30;  // Each takes one bit of a 32-bit context.

// Gives equal lists the same number.
class Interner {
 public:
  int32_t number(Numbers list) {
    const auto [entry, added] = numbers_.try_emplace(std::move(list), size());
    if (added) lists_.push_back(&entry->first);
    return entry->second;
  }
  const Numbers& operator[](size_t number) const { return *lists_[number]; }
  int32_t size() const { return static_cast<int32_t>(lists_.size()); }

 private:
  struct Hash {
    size_t operator()(const Numbers& list) const {
      return std::hash<std::string_view>{}(
          {reinterpret_cast<const char*>(list.data()), list.size() * sizeof(int32_t)});
    }
  };
  std::unordered_map<Numbers, int32_t, Hash> numbers_;
  std::vector<const Numbers*> lists_;
};

void sort_unique(Numbers& list) {
  std::sort(list.begin(), list.end());
  list.erase(std::unique(list.begin(), list.end()), list.end());
}

class Determinizer {
 public:
  Determinizer(const std::vector<PatternNode>& nodes, const std::vector<CharacterSet>& sets,
               int64_t max_states)
      : nodes_(nodes),
        effort_("the pattern is", max_states),
        draft_{Alphabet(sets, &effort_), max_states} {
    for (const CharacterSet& set : sets) {
      effort_.spend(draft_.alphabet.size() / 32);
      std::vector<bool>& covered = covers_.emplace_back(draft_.alphabet.size());
      for (const CharacterRange range : set) {
        draft_.alphabet.any_in(range, [&](uint32_t column, CharacterRange) {
          covered[column] = true;
          return false;
        });
      }
    }
    promises_.number({});
    groups_.number({});
    groups_.number({kAnything, kNoPromises});
  }

  Dfa run() {
    const bool is_ranked = nodes_.back().kind == Kind::kFirstMatch;
    emits_ranked_ = is_ranked;
    Numbers entries = {emit(static_cast<uint32_t>(nodes_.size()) - 1, kMatch)};
    entries.insert(entries.begin(), behind_entries_.begin(), behind_entries_.end());
    state_of(kAtStart, is_ranked, [&](size_t index, uint32_t context, bool ranked) {
      return close({{entries[index], kNoPromises}}, context, ranked);
    });
    for (int32_t state = 0; state < states_.size(); ++state) {
      for (uint32_t column = 1; column < draft_.alphabet.size(); ++column) {
        const int32_t target =
            state_of(0, is_ranked, [&](size_t index, uint32_t context, bool ranked) {
              return advance(states_[state][index], column, context, ranked);
            });
        draft_.next(state, column) = target;
      }
    }
    return Dfa(draft_, effort_.spent());
  }

 private:
  struct Instruction {
    Kind kind;
    int32_t next;      // A choice prefers it.
    int32_t argument;  // A set, the other branch, a look-ahead's entry or a look-behind's number.
  };
  struct Thread {
    int32_t instruction, promises;
  };
  // Two instructions end a program: at the end of the text, or whatever follows.
  static constexpr int32_t kMatch = 0, kAnything = 1;
  // A ranked thread that matched before the end. If it keeps its promises, no later one counts.
  static constexpr int32_t kPassed = 2;
  static constexpr int32_t kNoPromises = 0, kBroken = -1;
  static constexpr int32_t kNever = 0, kAlways = 1;
  // A context has this bit, and above it one for each look-behind that matches.
  static constexpr uint32_t kAtStart = 1;

  int32_t add(Kind kind, int32_t next, int32_t argument) {
    if (static_cast<int64_t>(program_.size()) / 4 > draft_.max_states) effort_.fail();
    program_.push_back({kind, next, argument});
    return static_cast<int32_t>(program_.size()) - 1;
  }

  // Returns the entry of code for node `index` that continues at `next`.
  int32_t emit(uint32_t index, int32_t next) {
    effort_.spend(8);
    const PatternNode& node = nodes_[index];
    switch (node.kind) {
      case Kind::kCharacter:
        return add(node.kind, next, static_cast<int32_t>(node.minimum));
      case Kind::kFirstMatch:
      case Kind::kSequence:
        for (size_t part = node.parts.size(); part-- > 0;) next = emit(node.parts[part], next);
        return next;
      case Kind::kChoice: {
        int32_t entry = emit(node.parts.at(0), next);
        for (size_t part = 1; part < node.parts.size(); ++part) {
          entry = add(Kind::kChoice, entry, emit(node.parts[part], next));
        }
        return entry;
      }
      case Kind::kRepeat:
      case Kind::kLazyRepeat:
        return emit_repeat(node, next);
      case Kind::kStart:
        return add(node.kind, next, 0);
      default:
        return add(node.kind, next, emit_look_around(index));
    }
  }

  int32_t emit_repeat(const PatternNode& node, int32_t next) {
    const uint32_t part = node.parts.at(0);
    const auto choice_of = [&](int32_t body) {
      return node.kind == Kind::kLazyRepeat ? Instruction{Kind::kChoice, next, body}
                                            : Instruction{Kind::kChoice, body, next};
    };
    int32_t entry = next;
    if (node.maximum >= 0) {
      for (int64_t copy = node.minimum; copy < node.maximum; ++copy) {
        const Instruction choice = choice_of(emit(part, entry));
        entry = add(choice.kind, choice.next, choice.argument);
      }
    } else if (next <= kAnything && !emits_ranked_ && is_any_character(nodes_[part])) {
      entry = kAnything;
    } else {
      entry = add(Kind::kChoice, next, 0);
      const int32_t body = emit(part, entry);
      program_[entry] = choice_of(body);
    }
    for (int64_t copy = 0; copy < node.minimum; ++copy) entry = emit(part, entry);
    return entry;
  }

  int32_t emit_look_around(uint32_t index) {
    if (const auto known = look_arounds_.find(index); known != look_arounds_.end()) {
      return known->second;
    }
    const bool was_ranked = std::exchange(emits_ranked_, false);
    int32_t argument = emit(nodes_[index].parts.at(0), kMatch);
    emits_ranked_ = was_ranked;
    if (nodes_[index].kind >= Kind::kBehind) {
      if (behind_entries_.size() == kMaxLookBehinds) throw LimitError("too many look-behinds");
      behind_entries_.push_back(argument);
      argument = static_cast<int32_t>(behind_entries_.size());
    }
    return look_arounds_[index] = argument;
  }

  bool is_any_character(const PatternNode& node) {
    if (node.kind != Kind::kCharacter) return false;
    effort_.spend(draft_.alphabet.size() / 16);
    const std::vector<bool>& covered = covers_[node.minimum];
    return std::find(covered.begin() + 1, covered.end(), false) == covered.end();
  }

  // Adds the promise that `group` matches, or does not. Returns false if it is already broken.
  static bool promise(Numbers& list, int32_t group, bool negated) {
    if (group <= kAlways) return (group == kAlways) != negated;
    list.push_back(2 * group + negated);
    return true;
  }

  // The group of threads that `waiting` reaches without reading a character.
  int32_t close(std::vector<Thread> waiting, uint32_t context, bool ranked = false) {
    // Threads without promises, which are nearly all, are marked in a table. Look-aheads are
    // closed in nested calls, but have instructions of their own.
    const int64_t visit = ++visits_;
    last_visit_.resize(program_.size());
    std::unordered_set<int64_t> visited;
    std::vector<std::pair<int32_t, int32_t>> resting;
    resting.reserve(2 * waiting.size() + 4);
    std::reverse(waiting.begin(), waiting.end());
    while (!waiting.empty()) {
      const auto [at, promises] = waiting.back();
      waiting.pop_back();
      if (promises == kNoPromises && at > kAnything
              ? std::exchange(last_visit_[at], visit) == visit
              : !visited.insert(int64_t{promises} << 32 | at).second) {
        continue;
      }
      effort_.spend(promises == kNoPromises ? 2 : 4);
      if (at == kAnything && promises == kNoPromises) return kAlways;
      const Instruction instruction = program_[at];
      const Kind kind = instruction.kind;
      if (kind == Kind::kCharacter) {
        resting.emplace_back(at, promises);
        if (ranked && at == kMatch && promises == kNoPromises) break;
      } else if (kind == Kind::kChoice) {
        waiting.push_back({instruction.argument, promises});
        waiting.push_back({instruction.next, promises});
      } else if (kind == Kind::kAhead || kind == Kind::kNotAhead) {
        Numbers list = promises_[promises];
        effort_.spend(4 + list.size());
        const int32_t group = close({{instruction.argument, kNoPromises}}, context);
        if (!promise(list, group, kind == Kind::kNotAhead)) continue;
        sort_unique(list);
        waiting.push_back({instruction.next, promises_.number(std::move(list))});
      } else if ((context >> instruction.argument & 1) != (kind == Kind::kNotBehind)) {
        waiting.push_back({instruction.next, promises});
      }
    }
    if (!ranked) std::sort(resting.begin(), resting.end());
    Numbers flat;
    flat.reserve(2 * resting.size());
    for (const auto& [at, promises] : resting) flat.insert(flat.end(), {at, promises});
    return groups_.number(std::move(flat));
  }

  int32_t advance_promises(int32_t promises, uint32_t column, uint32_t context) {
    if (promises == kNoPromises) return promises;
    effort_.spend(4 + promises_[promises].size());
    Numbers list;
    for (const int32_t entry : promises_[promises]) {
      if (!promise(list, advance(entry / 2, column, context), entry % 2)) return kBroken;
    }
    sort_unique(list);
    return promises_.number(std::move(list));
  }

  int32_t advance(int32_t group, uint32_t column, uint32_t context, bool ranked = false) {
    if (group <= kAlways) return group;
    const Numbers& threads = groups_[group];
    effort_.spend(threads.size() / 8 + 1);
    std::vector<Thread> moved;
    for (size_t index = 0; index < threads.size(); index += 2) {
      const int32_t at = threads[index];
      const bool has_matched = at == kMatch || at == kPassed;
      if (has_matched ? !ranked : at != kAnything && !covers_[program_[at].argument][column])
        continue;
      const int32_t promises = advance_promises(threads[index + 1], column, context);
      if (has_matched && promises == kNoPromises) break;
      if (promises != kBroken) moved.push_back({program_[at].next, promises});
    }
    return moved.empty() ? kNever : close(std::move(moved), context, ranked);
  }

  bool matches_at_end(int32_t group, bool ranked = false) {
    const Numbers& threads = groups_[group];
    for (size_t index = 0; index < threads.size(); index += 2) {
      if (threads[index] > kPassed && !ranked) break;
      if (threads[index] > kPassed) continue;
      const Numbers& promises = promises_[threads[index + 1]];
      effort_.spend(promises.size() / 2);
      const auto kept = [&](int32_t entry) { return matches_at_end(entry / 2) != entry % 2; };
      if (std::all_of(promises.begin(), promises.end(), kept)) return threads[index] != kPassed;
    }
    return false;
  }

  // Inner look-behinds come first, so each group finds the context bits that it reads.
  template <typename GroupAt>
  int32_t state_of(uint32_t context, bool ranked, GroupAt group_at) {
    effort_.spend(behind_entries_.size());
    Numbers groups;
    for (size_t index = 0; index < behind_entries_.size(); ++index) {
      groups.push_back(group_at(index, context, false));
      context |= uint32_t{matches_at_end(groups.back())} << (index + 1);
    }
    const int32_t main = group_at(groups.size(), context, ranked);
    if (main == kNever && states_.size() > 0) return kDead;
    groups.push_back(main);
    const int32_t state = states_.number(std::move(groups));
    if (static_cast<size_t>(state) == draft_.accepting.size()) {
      draft_.add_state(matches_at_end(main, ranked));
    }
    return state;
  }

  const std::vector<PatternNode>& nodes_;
  Effort effort_;  // Groups grow with the pattern, so counting the states would not be enough.
  RawDfa draft_;
  std::vector<std::vector<bool>> covers_;  // For each set, the classes in it.
  std::vector<Instruction> program_{{Kind::kCharacter, kPassed, 0},
                                    {Kind::kCharacter, kAnything, 0},
                                    {Kind::kCharacter, kPassed, 0}};
  bool emits_ranked_ = false;
  std::map<uint32_t, int32_t> look_arounds_;
  Numbers behind_entries_;
  Interner promises_;  // Lists of 2 * group + negated.
  Interner groups_;    // Lists of instruction, promises, instruction, promises, ...
  Interner states_;    // Lists of groups: one for each look-behind, then the main one.
  std::vector<int64_t> last_visit_;
  int64_t visits_ = 0;
};

}  // namespace

Dfa compile_pattern(const std::vector<PatternNode>& nodes, const std::vector<CharacterSet>& sets,
                    int64_t max_states) {
  return Determinizer(nodes, sets, max_states).run();
}

}  // namespace constrain
