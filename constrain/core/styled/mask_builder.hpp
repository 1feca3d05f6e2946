// Computes the mask of a styled document, by a walk of the token trie through its program.
//
// The JSON machine judges the tokens that stay within an open string or number. Of the others, only
// those with a byte that may end the scalar have to be looked at, one by one.
#pragma once

#include "masks/lexicon.hpp"
#include "styled/costs.hpp"

namespace constrain::styled {

class MaskBuilder {
 public:
  MaskBuilder(const Style& style, const Stepper& stepper, Lexicon& lexicon, Budget budget,
              MaskWriter& writer)
      : stepper_(stepper),
        lexicon_(lexicon),
        trie_(lexicon.index.trie()),
        budget_(budget),
        writer_(writer),
        costs_(style, stepper.json) {}

  MaskFacts build(const std::vector<Reading>& readings);

 private:
  // Counts some work, and says whether there is time for it.
  bool may_work(int64_t steps);
  bool fits(const Reading& reading);
  // With `words_only`, it keeps to the words that the open string may still be.
  void walk(uint32_t node, const Reading& reading, bool words_only);
  void step_children(uint32_t node, const Reading& reading, bool words_only);
  // For the tokens that go on with blanks.
  void take_blanks(uint32_t node, const Reading& reading);
  void allow_own(uint32_t node);
  // Whether the tokens below the node that stay within the open scalar can be judged at once.
  bool is_in_bulk(uint32_t node, const Reading& reading) const;
  void take_scalar(uint32_t node, const Reading& reading);
  void take_within(uint32_t node, const Reading& reading);
  // The tokens below the node that have one of the bytes, and are not yet allowed.
  void take_leaving(uint32_t node, const Reading& reading, const ByteSet& exits);
  // Takes only tokens `among` those, if there are any. Returns whether the budget banned none.
  bool take_by_line(uint32_t node, const Reading& reading, Costs::Line line, const Bits* among);
  bool takes(const Reading& reading, std::string_view bytes);

  const Stepper& stepper_;
  Lexicon& lexicon_;
  const Trie& trie_;
  const Budget budget_;
  MaskWriter& writer_;
  Costs costs_;
  MaskFacts facts_;
  // These are written last, so that a scalar can be the first to write, and need no copy.
  std::vector<Token> allowed_;
};

}  // namespace constrain::styled
