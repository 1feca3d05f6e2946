// What becomes of some tokens in one state of the lexer. The parser has no part in that, so a run
// serves every row and every depth of the stack. It sorts the tokens that stay within the terminals
// by the state that they reach, and the others by the terminals that they end. What is left of
// those is read by further runs, from the start of whatever the parser expects next.
#pragma once

#include "context_free/character_trie.hpp"
#include "context_free/lexer.hpp"

namespace constrain::context_free {

// One character that an unfinished one may become.
struct Completion {
  int32_t character_class;
  std::string bytes;
  int32_t tokens;
};
// One for each class.
std::vector<Completion> completions_of(const Language& language, const Decoder& decoder);

struct Run {
  struct Group {
    int32_t state;
    int32_t unfinished;  // What the last character may become, or `kNothing`.
    std::shared_ptr<const Bits> dense;
    uint32_t begin, end;  // In `tokens`, unless it is dense.
  };
  struct Exit {
    int32_t terminals, entries;
  };
  std::vector<Group> groups;
  std::vector<Token> tokens;
  // It may take over the groups of another run, with their states as they are here, for all the
  // tokens but some.
  const Run* base = nullptr;
  std::vector<Group> inherited;
  std::vector<Token> left_out;
  mutable std::shared_ptr<const Bits> all;  // The tokens of its groups, once it is taken over.
  std::vector<Exit> exits;
  // Whether it lacks the exits of tokens that can also stay. They matter only if those do not fit.
  bool lacks_exits = false;
  int64_t steps = 0;  // What finding it took.
};

class Runs {
 public:
  Runs(const Language& language, Lexer& lexer, const CharacterTrie& trie)
      : language_(language), lexer_(lexer), trie_(trie) {}

  size_t bytes() const;
  const CharacterTrie& trie() const { return trie_; }
  // For the tokens below a node.
  const Run& below(uint32_t node, int32_t state, bool all_exits);
  // For the tokens at which a terminal begins, as some exit lists them.
  const Run& entering(int32_t entries, int32_t start, bool all_exits);
  // Pairs of a character's class and its node.
  List entries(int32_t number) const { return entries_[number]; }
  const Outlook& first(int32_t entries) const { return firsts_[entries]; }
  // Pairs of a class and the tokens that finish a character of it.
  List unfinished(int32_t number) const { return unfinished_[number]; }

 private:
  class Walk;
  struct Held {
    int32_t group;
    uint32_t begin, end;
  };
  struct Exit {
    int32_t terminals, character_class, node;
  };

  const Run* known(int32_t source, int32_t state, bool all_exits) const;
  template <typename Begin>
  const Run& find(int32_t source, int32_t state, bool all_exits, Begin begin);
  // Partway through a marker, free text goes on as ever but for a few tokens. This finds the state
  // of that text, or `kNothing`.
  int32_t looping_state_like(int32_t state);
  // Whether two states sort all short tokens alike, as those after 5 and after 9 characters of
  // `.{1,80}` do. Each state that the first can reach so gets a counterpart.
  bool are_parallel(int32_t earlier, int32_t state, PairMap& counterparts);
  int32_t unfinished_number(const CharacterNode& node);
  int32_t number_of(const Unfinished& unfinished);

  const Language& language_;
  Lexer& lexer_;
  const CharacterTrie& trie_;
  SmallMaps known_;
  PairMap known_unfinished_;
  Stable<Run> runs_;
  Lists entries_, unfinished_;
  std::vector<int32_t> unfinished_numbers_;  // By those of the trie.
  std::vector<Outlook> firsts_;
  std::vector<int32_t> slow_states_;  // The latest whose walk of all tokens took long.
  size_t other_bytes_ = 0;

  // Each walk uses these again, since most are too short to pay for allocating them.
  PairMap groups_;
  std::vector<Held> held_;
  std::vector<Exit> exits_;
  std::vector<std::vector<int32_t>> exit_lists_;
};

}  // namespace constrain::context_free
