description: Text without the letter e, which shows at a glance that a grammar is in force.
grammar: root ::= [^eE]*
