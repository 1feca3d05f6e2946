// Walks the tokens that go on with a number.
//
// A vocabulary has a thousand of them, but they lead to a few dozen texts that differ in their
// endings. So the walk builds an automaton of those as it goes, and asks the rule once for each.
#pragma once

#include <deque>
#include <unordered_map>

#include "scalars/number_rule.hpp"
#include "tokens/trie.hpp"

namespace constrain {

class NumberWalk {
 public:
  struct State {
    std::string text;  // The first that led here.
    bool accepted;
    int64_t note = -1;  // For the visitor, to keep what it has worked out.
    std::array<std::optional<State*>, 16> next = {};
  };

  // Calls `visit(node, state)` for each live node below `node`.
  template <typename Visit>
  static void run(const Trie& trie, uint32_t node, const NumberRule& rule, const std::string& text,
                  const Visit& visit) {
    State start{text, false};
    NumberWalk(rule).walk(trie, node, start, visit);
  }

 private:
  static constexpr std::string_view kBytes = "0123456789.eE+-";

  explicit NumberWalk(const NumberRule& rule) : rule_(rule) {}

  template <typename Visit>
  void walk(const Trie& trie, uint32_t node, State& state, const Visit& visit) {
    static const ByteSet numeric = ByteSet::of(kBytes);
    for (uint32_t child = trie[node].first_child; child < trie[node].children_end; ++child) {
      const uint8_t byte = trie.byte(child);
      if (!numeric.has(byte)) continue;
      std::optional<State*>& next =
          state.next[byte >= '0' && byte <= '9' ? byte - '0' : kBytes.find(byte)];
      if (!next)
        next = continues_number(state.text, byte) ? state_of(state.text + static_cast<char>(byte))
                                                  : nullptr;
      if (!*next) continue;
      visit(child, **next);
      walk(trie, child, **next, visit);
    }
  }

  // Null if the text is dead.
  State* state_of(std::string text) {
    Key key;
    rule_.describe(text, key);
    const auto [entry, is_new] = known_.try_emplace(key);
    if (!is_new) return entry->second;
    const bool accepted = rule_.accepts(text);
    if (accepted || rule_.live(text))
      entry->second = &states_.emplace_back(State{std::move(text), accepted});
    return entry->second;
  }

  const NumberRule& rule_;
  std::deque<State> states_;
  std::unordered_map<Key, State*, Key::Hash> known_;
};

}  // namespace constrain
