// A vocabulary, with what is known about its tokens inside strings and numbers. That does not
// depend on what surrounds the scalar, so every state and every schema shares it.
#pragma once

#include "automaton/stepper.hpp"
#include "masks/cache.hpp"
#include "tokens/columns.hpp"

namespace constrain {

// What becomes of the tokens below one trie node, read from one place in a scalar.
struct Run {
  TokenSet inside;  // Those that are live and do not end the scalar.
  // In a string, those that close it, by the bytes after their quote. Null if there are none.
  std::shared_ptr<const Trie> tails;
  // In a number, the nodes at which it may end before a separator.
  std::vector<uint32_t> ends;
  int64_t steps = 0;  // What finding it took.
};

// The tokens inside a string, grouped by the bytes with which the planner would then end it.
struct EndingGroups {
  std::vector<std::pair<std::string, TokenSet>> by_ending;
  int64_t steps = 0;
};

// What becomes of the tokens below one trie node, read from one state of an outline.
struct OutlineRun {
  TokenSet inside;                                      // Those that stay within the outline ...
  std::vector<std::pair<int32_t, TokenSet>> by_target;  // ... and the same by where they lead.
  std::vector<std::pair<uint32_t, int32_t>> entries;  // Where a document may begin: node and state.
};

class Lexicon {
 public:
  Lexicon(const TokenIndex::Texts& tokens, const std::optional<TokenIndex::Texts>& first_tokens,
          std::vector<Token> eos, size_t cache_bytes)
      : index(tokens, first_tokens, std::move(eos)), budget(cache_bytes), columns_(index) {}

  const TokenIndex index;
  CacheBudget budget;

  std::shared_ptr<const Run> text_run(const Trie& trie, uint32_t node, const TextRule& rule,
                                      const TextPlace& place, bool quoted);
  std::shared_ptr<const Run> number_run(const Trie& trie, uint32_t node, const NumberRule& rule,
                                        const std::string& text);
  std::shared_ptr<const OutlineRun> outline_run(const Trie& trie, uint32_t node,
                                                const Outline& outline, int32_t state);
  std::shared_ptr<const EndingGroups> ending_groups(const Trie& trie, uint32_t node,
                                                    const TextRule& rule, const TextPlace& place,
                                                    const Stepper& stepper);

 private:
  std::shared_ptr<const Bits> swept(const ByteSet& first, const ByteSet& later);
  std::shared_ptr<const Bits> shared(Bits bits);
  TokenSet pack(std::vector<Token> tokens, Bits dense = {});
  std::shared_ptr<const Trie> tails_of(const Trie& trie, const std::vector<uint32_t>& quotes);

  const Columns columns_;
  Cache runs_{budget}, outline_runs_{budget}, groups_{budget}, sweeps_{budget}, bits_{budget},
      tails_{budget};
};

}  // namespace constrain
