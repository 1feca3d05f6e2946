// All parses of the terminals so far, as a few threads over shared stacks.
//
// A thread is a *place* and a stack. A place is a set of nodes of the rules, all begun at one point
// for the sake of one goal: the goal's own, and those of the rules that it may begin with. When one
// of them ends, the place moves on within itself, so left recursion and a ladder of twenty
// operators cost no stack. Only a rule that begins later is pushed, as a new goal. A stack is a set
// of threads to return to, and a rule that ends its caller returns straight to the caller's stack.
//
// Places, stacks and rows are numbered by their content and hold no position in the text. So a loop
// comes back to the same row, however it is written, and each step is worked out once.
#pragma once

#include "context_free/lexer.hpp"

namespace constrain::context_free {

// A terminal that may come next, with the least weight from its start to the end of the goal.
struct Option {
  int32_t weight, terminal;
};

// What may begin at a row.
struct Opening {
  SmallVector<int32_t, 2> starts;  // Of the lexer: for the greedy terminals, and for the others.
  int32_t greedy_start = kNothing, other_start = kNothing;
  std::vector<int32_t> ignored, documents, tokens;
  Outlook first;
};

struct Thread {
  int32_t place, stack;
};

class Parser {
 public:
  Parser(const Language& language, Lexer& lexer, int64_t most_threads);

  const int64_t most_threads;
  bool has_overflowed = false;  // Some new row had too many threads.

  size_t bytes() const;
  // These return `kNothing` for a row that would have more threads than the limit. They count
  // their work, but always finish: a step that stopped could lose the one parse with an ending.
  int32_t start();
  // The row after any of the listed terminals, some of which it has to expect.
  int32_t after(int32_t row, int32_t terminal_list);
  int32_t after_terminal(int32_t row, int32_t terminal);
  int32_t united(const std::vector<int32_t>& rows);

  bool is_complete(int32_t row) const { return rows_[row][0] & kComplete; }
  // The least weight of terminals that complete the row.
  int32_t bound(int32_t row) const { return row_facts_[row].bound; }
  const Opening& opening(int32_t row);
  size_t threads(int32_t row) const { return rows_[row].size() / 2; }
  Thread thread(int32_t row, size_t index) const {
    return {rows_[row][1 + 2 * index], rows_[row][2 + 2 * index]};
  }
  // The lightest come first.
  const std::vector<Option>& options(int32_t place) const { return places_[place].options; }
  int32_t stack_weight(int32_t stack) const { return stack_weights_[stack]; }

 private:
  // The first number of a row holds these.
  static constexpr int32_t kComplete = 1, kTight = 2;
  // In a stack, the place that ends the output.
  static constexpr int32_t kDone = -1;

  struct Goal {
    int32_t start = kNothing;
    int32_t again = kUnknown;       // The place after the goal itself has ended.
    std::vector<uint64_t> waiting;  // Pairs of a rule and a node that follows it, in order.
    PairMap climbs;                 // For each rule, the least weight from its end to the goal's.
  };
  struct Call {
    int32_t start, resume;  // `resume` is `kNothing` if the call ends its caller.
  };
  struct Place {
    int32_t goal, weight;
    bool is_final;
    std::vector<Option> options;
    std::optional<std::vector<Call>> calls;
  };
  struct RowFacts {
    int32_t bound, opening;
  };

  Goal& goal(int32_t rule);
  void weigh_climbs(int32_t rule, Goal& goal) const;
  // The place of the nodes in `waiting_`, and of all that they lead to without reading.
  int32_t close_place(int32_t goal);
  int32_t place_of(int32_t goal, bool is_final, std::vector<int32_t>& nodes);
  const std::vector<Call>& calls(int32_t place);
  int32_t shift(int32_t place, int32_t terminal_list);
  int32_t stack_of(const std::vector<int32_t>& threads);
  // The row of the threads in `moved_` and all that they lead to, and of those in `kept_`.
  int32_t close_row(int32_t flags);

  const Language& language_;
  Lexer& lexer_;
  Closure closure_;
  std::vector<std::unique_ptr<Goal>> goals_;
  Lists place_nodes_, stacks_, rows_, opening_places_;
  Stable<Place> places_;
  std::vector<int32_t> stack_weights_, single_lists_;
  std::vector<RowFacts> row_facts_;
  Stable<Opening> openings_;
  SmallMaps shifts_, steps_;
  size_t other_bytes_ = 0;

  std::vector<int32_t> waiting_, numbers_;
  std::vector<uint64_t> moved_, kept_;
  std::vector<std::pair<int32_t, uint64_t>> pushed_;
  PairMap visited_;
};

}  // namespace constrain::context_free
