// From a parsed pattern to an automaton, look-around included.
#pragma once

#include "scalars/dfa.hpp"

namespace constrain {

// One node of a pattern. Its parts are earlier nodes; the last node is the whole pattern.
struct PatternNode {
  enum class Kind {
    kCharacter,  // One character of set number `minimum`.
    kSequence,
    kChoice,
    kRepeat,  // From `minimum` to `maximum` times; a negative maximum is no bound.
    kStart,
    kAhead,  // The part matches all the rest of the text.
    kNotAhead,
    kBehind,  // The part matches all the text so far. It holds no look-ahead.
    kNotBehind,
    kLazyRepeat,
    // Only the last node may be this. It has the texts that a backtracking engine's first match of
    // the part covers to their end: `".*?"` has `"a"`, and not `"a"b"`.
    kFirstMatch,
  };
  Kind kind;
  std::vector<uint32_t> parts;
  int64_t minimum, maximum;
};

// The automaton of the texts that the pattern matches from their start to their end.
Dfa compile_pattern(const std::vector<PatternNode>& nodes, const std::vector<CharacterSet>& sets,
                    int64_t max_states);

}  // namespace constrain
