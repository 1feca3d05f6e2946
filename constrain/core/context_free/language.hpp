// A grammar, compiled for one vocabulary. Nothing here changes, and nothing is determinized yet.
#pragma once

#include "context_free/outlook.hpp"
#include "matching/grammar.hpp"
#include "regular/network.hpp"
#include "tokens/markers.hpp"
#include "tokens/splitter.hpp"

namespace constrain::context_free {

using regular::Classes, regular::Closure, regular::Expression, regular::Expressions;
using regular::farther, regular::kNoWay, regular::kVeryFar, regular::Network, regular::Node;

// A text that an ending may write, with the tokens that it takes.
struct Word : MarkedText {
  std::vector<int32_t> classes = {};  // Of its characters. A document has only the first.
  int32_t tokens = kVeryFar;          // So many if the vocabulary cannot write it.
  int32_t reserve = 0;
  // Some vocabularies have a space only at the start of a word, so it needs the text after it.
  bool needs_more = false;

  // What it counts for in the search for an ending.
  int32_t weight() const { return needs_more ? static_cast<int32_t>(text.size()) : tokens; }
};

struct Terminal {
  // Exactly one of these three says what it matches.
  int32_t body = kNothing;
  std::shared_ptr<const Grammar> document;
  std::shared_ptr<const Bits> tokens;

  // It reads on while it, or another greedy one under way, can. Others end at any match.
  bool is_greedy = false;
  bool is_lazy = false;          // Its match ends all others under way.
  bool is_ignored = false;       // It leaves the parser where it is.
  bool is_tight = false;         // Nothing ignored may follow it.
  std::vector<int32_t> ignored;  // What may come before it.

  // The rest is worked out.
  Outlook first, followers;
  Word word;  // The cheapest that is not empty.
};

// What Python builds.
struct Blueprint {
  Expressions expressions;
  std::vector<Terminal> terminals;
  std::vector<int32_t> rules;  // Their bodies. The first is the start.
  bool may_begin_ignored = false;
  // The text is written as a JSON string, from the opening quote up to the closing one. The lexer
  // sees the character that an escape stands for. There may be no documents and no whole tokens.
  bool is_quoted = false;
  Markers markers;
  Markers final_markers;  // EOS tokens. Each may take the place of its name at the very end.
  int64_t most_nodes = 0, most_threads = 0, mask_steps = 0;
};

class Language {
 public:
  Language(const Blueprint& blueprint, const TokenIndex& index);

  const TokenIndex& index;
  std::vector<Terminal> terminals;
  const bool may_begin_ignored;
  const Quoting quoting;
  const Markers markers, final_markers;
  const int64_t most_threads, mask_steps;
  bool has_greedy = false, is_all_greedy = true, has_tokens = false, has_documents = false;
  bool has_all_continuations = true;  // Each byte that goes on with a character is a token.

  Network text;  // Of the terminals, over characters.
  std::optional<Classes> classes;
  std::vector<Outlook> class_outlooks;
  std::vector<char32_t> examples;  // The character that an ending writes for each class.
  std::vector<int32_t> class_weights, class_ranks;
  std::vector<int32_t> text_distances;

  Network rules;  // Over terminals and rules.
  // Roughly in tokens. They only guide the search for an ending.
  std::vector<int32_t> terminal_weights, rule_distances;

  int32_t class_of(char32_t character) const { return classes->alphabet.class_of(character); }
  int32_t class_count() const { return classes->alphabet.size(); }
  bool is_nullable(int32_t rule) const { return rule_distances[rules.entries[rule]] == 0; }
  // Adds the classes of the shortest way from a node of `text` to its end.
  void append_shortest(int32_t node, std::vector<int32_t>& characters) const;
  // A text with one character of each of these classes.
  std::string example_of(const std::vector<int32_t>& characters) const;
  // Words that end alike are counted faster by the same splitter.
  Word word_of(std::vector<int32_t> characters, Splitter& splitter) const;
  // The same, but a byte counts as a token where the vocabulary allows that.
  Word rough_word_of(std::vector<int32_t> characters, Splitter& splitter) const;
  // The tokens of a text, or `kVeryFar`.
  int32_t count_tokens(std::string_view bytes) const;
  // The lightest derivation, whether or not the lexer and the vocabulary allow it.
  std::optional<std::string> example() const;

 private:
  void spell(char32_t character, std::string& text) const;
  void choose_examples();
  void weigh_terminals();
  void find_followers();

  std::vector<int32_t> onward_, cheapest_class_;
};

}  // namespace constrain::context_free
