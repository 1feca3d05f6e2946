// A vocabulary, with what is known about its tokens inside strings and numbers. That does not
// depend on what surrounds the scalar, so every state and every schema shares it.
#pragma once

#include <map>
#include <typeindex>

#include "masks/cache.hpp"
#include "scalars/number_rule.hpp"
#include "scalars/text_rule.hpp"
#include "tokens/columns.hpp"

namespace constrain {

// The bytes that may come right after a scalar. Keep one for as long as its runs are of use.
struct Followers {
  ByteSet bytes;
  uint64_t identity = new_identity();
};

// The tokens that close a string.
struct Tails {
  Trie trie;                     // By the bytes after their quote.
  std::vector<uint32_t> quotes;  // The nodes of those quotes in the trie of whole tokens.
};
// Where a string may have several shapes, a token may close it as only some of them. Each entry
// says for each shape whether its tokens do. `5"` closes both a string of digits and any string,
// and `a"` only the second, so they are in different entries.
using SharedTails = std::vector<std::pair<std::vector<bool>, std::shared_ptr<const Tails>>>;

// What becomes of the tokens below one trie node, read from one place in a scalar.
struct Run {
  TokenSet inside;                     // Those that are live and do not end the scalar.
  std::shared_ptr<const Tails> tails;  // Null if no token closes a string.
  // In a number or a gap, the nodes at which it may end before a follower.
  std::vector<uint32_t> ends;
  int64_t longest_ending = 0;  // In a number, the most bytes that an inside token leaves to write.
  int64_t steps = 0;           // What finding it took.
};

// The inside tokens of a number's run, apart into those that can be judged at once and the others.
struct NumberSplit {
  TokenSet alike;
  std::vector<uint32_t> alike_nodes, other_nodes;
};

// The tokens that a string's automaton takes, by where they lead. A place's length is that of the
// tokens alone, and may be more than the rule allows.
struct TextGroups {
  std::vector<std::pair<TextPlace, TokenSet>> by_place;
  uint64_t identity = new_identity();
  int64_t steps = 0;
};

class Lexicon {
 public:
  Lexicon(const TokenIndex::Texts& tokens, const std::optional<TokenIndex::Texts>& first_tokens,
          std::vector<Token> eos, size_t cache_bytes)
      : index(tokens, first_tokens, std::move(eos)), budget(cache_bytes), columns_(index) {}

  const TokenIndex index;
  CacheBudget budget;
  Cache cuts{budget};  // The tokenizer's tokens for short texts, as far as it has been asked.

  // What a kind of machine has to know of the tokens. It is worked out once, as `Survey(index)`.
  template <typename Survey>
  const Survey& survey() {
    const std::lock_guard lock(surveys_mutex_);
    std::shared_ptr<const void>& known = surveys_[typeid(Survey)];
    if (!known) known = std::make_shared<const Survey>(index);
    return *static_cast<const Survey*>(known.get());
  }

  std::shared_ptr<const Run> text_run(const Trie& trie, uint32_t node, const TextRule& rule,
                                      const TextPlace& place, Quoting quoted,
                                      const Followers& followers);
  // `readings` has the tails of runs below one node, some of which may be null.
  std::shared_ptr<const SharedTails> share_out(const Trie& trie,
                                               const std::vector<const Tails*>& readings,
                                               const Followers& followers);
  std::shared_ptr<const TextGroups> text_groups(const Trie& trie, uint32_t node, const Dfa& dfa,
                                                const TextPlace& place, Quoting quoted);
  const Columns& columns() const { return columns_; }
  // See `Columns::made_of`.
  std::shared_ptr<const Bits> made_of(const ByteSet& first, const ByteSet& later);
  // The tokens that begin with a byte of `first` and later have one of `some`, by words of a mask.
  using Words = std::vector<std::pair<uint32_t, uint32_t>>;
  std::shared_ptr<const Words> holding(const ByteSet& first, const ByteSet& some);
  // The union of the groups that are chosen.
  std::shared_ptr<const TokenSet> some_of(const TextGroups& groups, const std::string& chosen);
  std::shared_ptr<const Run> number_run(const Trie& trie, uint32_t node, const NumberRule& rule,
                                        const std::string& text, const Followers& followers);
  // For a gap of up to `room` of the `blanks`. Its inside tokens are all sparse.
  std::shared_ptr<const Run> blank_run(uint32_t node, const ByteSet& blanks, uint32_t room,
                                       const ByteSet& followers);
  // Alike are the tokens that leave the number many endings, or else those that leave it complete.
  std::shared_ptr<const NumberSplit> number_split(const Trie& trie, uint32_t node,
                                                  const NumberRule& rule, const std::string& text,
                                                  bool by_many_endings);
  // Equal sets are stored once, which also keeps the common ones in the processor's cache.
  std::shared_ptr<const Bits> shared(Bits bits);

 private:
  // Adds a set to what `pack` will be given.
  void gather(const TokenSet& set, std::vector<Token>& tokens, Bits& dense) const;
  TokenSet pack(std::vector<Token> tokens, Bits dense = {});
  std::shared_ptr<const Tails> tails_of(const Trie& trie, const std::vector<uint32_t>& quotes,
                                        const Followers& followers);

  const Columns columns_;
  std::mutex surveys_mutex_;
  std::map<std::type_index, std::shared_ptr<const void>> surveys_;
  Cache runs_{budget}, gaps_{budget}, groups_{budget}, unions_{budget}, splits_{budget},
      sweeps_{budget}, holders_{budget}, bits_{budget}, tails_{budget}, shared_tails_{budget};
};

}  // namespace constrain
