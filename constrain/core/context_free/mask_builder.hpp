// Computes the mask of one state. It follows a tree of runs, and asks the parser once for each
// group of tokens: whether the state that they reach has an ending, or what may follow their exit.
#pragma once

#include "context_free/stepper.hpp"

namespace constrain::context_free {

class MaskBuilder {
 public:
  MaskBuilder(Stepper& stepper, Budget budget, bool first, MaskWriter& writer)
      : stepper_(stepper),
        runs_(stepper.runs(first)),
        trie_(runs_.trie()),
        budget_(budget),
        first_(first),
        writer_(writer) {}

  MaskFacts build(const Readings& readings);

 private:
  // Counts some work, and says whether there is time for it.
  bool may_work(int64_t steps) { return (stepper_.endings.steps_left -= steps) >= 0; }
  // Notes the cost of some tokens, and says whether they are allowed.
  bool fits(Cost cost);
  bool fits(int32_t row, const Run::Group& group);

  // Takes those that fit, of groups whose tokens are the owner's. Returns whether those were all
  // that end with a whole character.
  bool take_groups(int32_t row, const std::vector<Run::Group>& groups, const Run& owner);
  // `find(all_exits)` gives the run.
  template <typename Find>
  void take_run(int32_t row, Find find);
  void take_below(Reading reading, uint32_t node);
  bool is_new(int32_t row, int32_t entries);
  void take_entries(int32_t row, int32_t entries);
  void take_singly(const Readings& readings, Token token);
  void take_markers(const Readings& readings);
  void take_whole_tokens(Reading reading);

  // The tokens below the node, where the text so far ends within an escape.
  void finish_escape(const Readings& readings, uint32_t node);
  // The runs know no escapes, so the tokens that have any are judged again.
  void retake_escapes(const Readings& readings);

  void begin_document(int32_t row, int32_t terminal, uint32_t node);
  void take_document(const DocumentReading& reading);
  // Those that fit only because the token after them can close the document and go on.
  void take_before_brackets(const DocumentReading& reading);
  // With `exits_only`, the tokens that stay within the document have been taken.
  void enter_document(const DocumentReading& reading, uint32_t node, bool exits_only);
  void descend_document(const DocumentReading& reading, uint32_t node, bool exits_only);

  Stepper& stepper_;
  Runs& runs_;
  const CharacterTrie& trie_;
  const Budget budget_;
  const bool first_;
  MaskWriter& writer_;
  MaskFacts facts_;
  PairMap entered_;
};

}  // namespace constrain::context_free
