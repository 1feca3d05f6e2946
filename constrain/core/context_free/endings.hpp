// How each reading can be finished, and in how many tokens.
//
// The grammar's cheapest derivation need not be a text: a greedy terminal may swallow the next one,
// and the vocabulary may lack a character. So every ending is written out through the lexer and the
// parser. From one spot, a short search finds another with a lower bound, and goes on with the
// ending of that. Nearly always its first try works, and leads to a spot that is already known.
#pragma once

#include "context_free/parser.hpp"
#include "tokens/splitter.hpp"

namespace constrain::context_free {

// One way to read the text so far: the row before the terminals under way, and their state.
struct Reading {
  int32_t row, state;

  bool operator==(Reading other) const { return row == other.row && state == other.state; }
};

class Endings {
 public:
  Endings(const Language& language, Lexer& lexer, Parser& parser);
  ~Endings();

  int64_t& steps_left;   // The lexer's. Without any, no new ending is found.
  bool gave_up = false;  // Some ending was missed that a longer search might have found.
  // The first terminal that was found to swallow another, with that other, where nothing helped.
  std::optional<std::pair<int32_t, int32_t>> swallowed;

  size_t bytes() const;
  // That of the first ending found that is within the budget, or else of the cheapest. Its tokens
  // are `kUnbounded` if there is none.
  Cost cost(Reading reading, Budget budget);
  int64_t least_tokens(Reading reading) { return cost(reading, kCheapest).tokens; }
  // For the documents of a short ending.
  int64_t reserve(Reading reading);
  // Adds the cheapest ending.
  void write(Reading reading, MarkedText& text);

 private:
  // An ending is a list of words. Those below zero say that there is none.
  static constexpr int32_t kEnd = 0, kNone = kNothing, kAbandoned = -3;
  struct Cell {
    int32_t word, rest, tokens, reserve;
  };
  struct Way {
    int32_t word, rest, tokens;
  };
  class Search;

  // The simplest reading that has the same endings, so that more are found in the table.
  std::optional<Reading> spot_of(Reading reading);
  // Of a reading in which some terminal may end.
  int32_t ending_of(Reading reading);
  int32_t prepend(int32_t word, int32_t rest);
  Way cheapest_way(Reading reading, int64_t budget);
  // No more than the sum of the words, since a token may span several.
  int32_t count_closely(int32_t word, int32_t rest);

  const Language& language_;
  Lexer& lexer_;
  Parser& parser_;
  Splitter splitter_;
  std::vector<Cell> cells_{{kNothing, kNothing, 0, 0}};
  std::vector<Search> searches_;  // Each waits for the next.
  SmallMaps known_;
  PairMap close_counts_;
};

}  // namespace constrain::context_free
