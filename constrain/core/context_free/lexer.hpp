// The terminals under way, determinized as they are met. A state is a set of nodes of the
// language's `text`. It holds either greedy terminals or others, and knows nothing of the parser.
#pragma once

#include "context_free/language.hpp"

namespace constrain::context_free {

// The state between two terminals. It takes no character, and has matched the empty list.
constexpr int32_t kBetween = 0;

// Nested counts, as in `a{2,3}{9999}`, give sets of thousands of nodes, each sorted and kept.
constexpr int64_t kStepsPerNode = 4;

struct LexerState {
  int32_t matched;  // The list of terminals that may end here, or `kNothing`.
  bool is_greedy;
  Outlook followers;  // Of those.
  // These are known once it is expanded. It may take what is in `takes`, and on all that is not in
  // `leaves` it stays where it is.
  bool is_expanded = false, loops = false;
  Outlook takes = {}, leaves = {};
  size_t table = 0, wide_begin = 0, wide_end = 0;
};

// A way from one state to another, in which some terminal ends. Its word is `kUnknown` if the work
// ran out.
struct Route {
  int32_t word, end;
};

class Lexer {
 public:
  explicit Lexer(const Language& language);

  Lists terminal_lists;
  // What is left of the work of one mask or token. Without any, no long word is followed.
  int64_t steps_left = 0;

  size_t bytes() const;
  // `kNothing` if there are none.
  int32_t start(const std::vector<int32_t>& terminals);
  const LexerState& operator[](int32_t state) const { return states_[state]; }
  int32_t size() const { return static_cast<int32_t>(states_.size()); }
  const LexerState& expanded(int32_t state) {
    if (!states_[state].is_expanded) expand(state);
    return states_[state];
  }
  int32_t next(int32_t state, int32_t character_class) {
    return next(expanded(state), character_class);
  }
  int32_t next(const LexerState& from, int32_t character_class) const {
    return character_class < narrow_ ? table_[from.table + character_class]
                                     : next_wide(from, character_class);
  }
  // Whether a terminal that has matched may end before a character of the class.
  bool may_end_before(int32_t state, int32_t character_class) {
    return !states_[state].is_greedy || next(state, character_class) == kNothing;
  }

  const Word& word(int32_t number) const { return words_[number]; }
  int32_t add_word(Word word);
  // The state after a whole word, or `kNothing`.
  int32_t after(int32_t state, int32_t word);
  // The cheapest word of the terminal for each class that it may begin with, cheapest first.
  const std::vector<int32_t>& words_of(int32_t terminal);
  // One way to end, chosen so that many states share its end.
  Route first_route(int32_t state);
  // The shortest way to end each terminal under way.
  const std::vector<Route>& routes(int32_t state);
  // Ways to go on from a match to others, which match or swallow something else.
  const std::vector<Route>& detours(int32_t state);

 private:
  struct Routes {
    Route first{kUnknown, kNothing};
    std::optional<std::vector<Route>> all, detours;
  };

  int32_t state_of(std::vector<int32_t>& waiting);
  void expand(int32_t state);
  int32_t next_wide(const LexerState& state, int32_t character_class) const;
  // For a state that a shortest way has reached after `read` characters, with some still to come.
  // Where only one literal is left, this moves on to its last character.
  int32_t skip_literal(int32_t state, size_t& read);
  Route route_through(int32_t state, int32_t node);
  int32_t word_number(std::vector<int32_t> characters);

  const Language& language_;
  Splitter splitter_{language_.index};
  int32_t narrow_ = 0;  // The classes with an ASCII member come first, and have a full table.
  Closure closure_;
  Lists members_;
  Stable<LexerState> states_;
  std::vector<int32_t> table_;
  std::vector<uint64_t> wide_;  // Pairs of class and target, in order.
  Stable<Routes> routes_;
  Stable<Word> words_;
  Lists spellings_;
  std::vector<int32_t> spelled_words_;
  std::vector<std::optional<std::vector<int32_t>>> terminal_words_;
  size_t other_bytes_ = 0;
  std::vector<std::vector<int32_t>> moved_;
  std::vector<int32_t> found_, matched_, waiting_, taken_, last_moved_;
};

}  // namespace constrain::context_free
